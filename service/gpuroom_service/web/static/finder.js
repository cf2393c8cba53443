// "I need 20 GiB on 2 GPUs": the answer, its reasons and a command. Asking holds nothing; the command does.

import { gpuAddress } from "./address.js";
import { html, show } from "./dom.js";
import { clockSecond, counted, size } from "./format.js";
import { get, nowS } from "./server.js";
import { bullets, commandBox, note, offer, prose } from "./widgets.js";

/** One word for sh, bash, zsh, fish and csh. Inside quotes, fish still reads a backslash and csh a `!`. */
export const shellWord = (text) => (/^[\w@+:,./-]+$/.test(text) ? text : `'${text.replace(/['\\!]/g, "'\\$&'")}'`);

/** `answered` gets the advice, or null. */
export function finder(answered) {
  const number = (label, limits) => html("input", { type: "number", required: true, "aria-label": label, ...limits });
  const memory = number("GiB on each GPU", { value: 20, min: 0.1, max: 65536, step: "any" });
  const count = number("Number of GPUs", { value: 2, min: 1, max: 256 });
  const model = html("select", { "aria-label": "GPU model" });
  const answer = html("div", { class: "answer", "aria-live": "polite" });
  let round = 0;

  function clear() {
    round++;
    show(answer, note("Counts each neighbour at its peak. Asking holds nothing."));
  }

  async function ask(event) {
    event.preventDefault();
    const [own, wish] = [++round, { mem: `${memory.valueAsNumber}G`, count: count.valueAsNumber, model: model.value }];
    const [advice, failure] = await get("advice", wish).then(
      (found) => [found],
      (error) => [null, error],
    );
    if (own !== round) return;
    show(answer, advice ? granted(advice, wish) : refused(failure, wish));
    answered(advice);
  }

  const form = html(
    "form",
    { onsubmit: ask, oninput: () => (clear(), answered(null)) },
    html("span", {}, "I need", memory, "GiB"),
    html("span", {}, "on", count, "GPUs"),
    model,
    html("button", { class: "primary" }, "Find room"),
  );
  clear();
  return {
    element: html("section", { class: "finder panel", "aria-label": "Find room" }, form, answer),
    offerModels: (models) => offer(model, "any model", models),
  };
}

function command(wish, ...flags) {
  const wanted = [...(wish.count > 1 ? ["-n", String(wish.count)] : []), "--mem", wish.mem];
  const words = ["gpuroom", "run", ...flags, ...wanted, ...(wish.model ? ["--model", wish.model] : [])];
  return `${words.map(shellWord).join(" ")} -- python train.py`;
}

function granted(advice, wish) {
  const link = (gpu, position) => [
    position > 0 && ", ",
    html("a", { href: gpuAddress(advice.node, gpu.label) }, gpu.label),
  ];
  const leastBytes = Math.min(...advice.gpus.map((gpu) => gpu.room_bytes));
  const room = advice.gpus.length > 1 ? `at least ${size(leastBytes)} of room each` : `${size(leastBytes)} of room`;
  const place = html("strong", { class: "good" }, advice.node, " GPU ", advice.gpus.map(link));
  return [
    html("p", {}, place, ` ${advice.gpus.length > 1 ? "have" : "has"} ${room}. Run this there:`),
    commandBox(command(wish, "--node", advice.node)),
    reasons(advice.reasons),
  ];
}

function refused(failure, wish) {
  return [
    html("p", {}, html("strong", { class: "critical" }, prose(failure.message))),
    failure.body?.code === "no_room" && [
      note(`To wait for ${counted(wish.count, "GPU")}, run this on the node of your choice:`),
      commandBox(command(wish, "--wait")),
    ],
    failure.body?.reasons && reasons(failure.body.reasons.slice(1)),
  ];
}

const reasons = (lines) =>
  html("details", {}, html("summary", {}, `The reasons, as of ${clockSecond(nowS())}`), bullets(lines));
