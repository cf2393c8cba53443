// Reuse an answer that is expensive for the server, although the view asks for it at every refresh.
// Such an answer is older than the "Live" time in the header, so the view must show its own time.

import { Refusal, call, nowS, whileCurrent, withQuery } from "./server.js";

const KEEP_REFUSAL_S = 15;

/** Returns a function like `get`. `keepS` says for how many seconds an answer is reused, given that answer. */
export function keptAnswer(keepS) {
  let kept = null;

  function ask(question) {
    // Until the answer has come, every caller waits for the same one.
    const next = { question, atS: nowS(), forS: Infinity, answer: call("GET", question) };
    next.answer.then(
      (answer) => (next.forS = keepS(answer)),
      (error) => (next.forS = error instanceof Refusal && error.status !== 401 ? KEEP_REFUSAL_S : 0),
    );
    return next;
  }

  return (route, query) => {
    const question = withQuery(route, query);
    if (kept?.question !== question || Math.abs(nowS() - kept.atS) >= kept.forS) kept = ask(question);
    return whileCurrent(kept.answer);
  };
}
