// Reuse an answer that is expensive for the server, although the view asks for it at every refresh.

import { Refusal, get, nowS } from "./server.js";

const KEEP_REFUSAL_S = 15;

/** Returns a function like `get`. `keepS` says for how many seconds an answer is reused, given that answer. */
export function keptAnswer(keepS) {
  let kept = null;
  return (route, query) => {
    const question = JSON.stringify([route, query]);
    if (kept?.question === question && Math.abs(nowS() - kept.atS) < kept.forS) return kept.answer;
    // Until the answer has come, every caller waits for the same one.
    const next = { question, atS: nowS(), forS: Infinity, answer: get(route, query) };
    next.answer.then(
      (answer) => (next.forS = keepS(answer)),
      (error) => (next.forS = error instanceof Refusal ? KEEP_REFUSAL_S : 0),
    );
    kept = next;
    return next.answer;
  };
}
