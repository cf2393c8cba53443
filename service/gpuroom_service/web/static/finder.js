// The form "I need 20 GiB on 2 GPUs". It shows the advice, its reasons and a command. Only the command makes a claim.

import { gpuAddress } from "./address.js";
import { html, show } from "./dom.js";
import { clockSecond, counted, size } from "./format.js";
import { get, nowS } from "./server.js";
import { bullets, commandBox, note, prose, setOptions } from "./widgets.js";

/** Quote one word for sh, bash, zsh, fish and csh. Inside quotes, fish still interprets a backslash, and csh a `!`. */
export const shellWord = (text) => (/^[\w@+:,./-]+$/.test(text) ? text : `'${text.replace(/['\\!]/g, "'\\$&'")}'`);

/** `answered` gets the advice, or null. */
export function finder(answered) {
  const number = (label, limits) => html("input", { type: "number", required: true, "aria-label": label, ...limits });
  const memory = number("GiB on each GPU", { value: 20, min: 0.1, max: 65536, step: "any" });
  const count = number("Number of GPUs", { value: 2, min: 1, max: 256 });
  const model = html("select", { "aria-label": "GPU model" });
  const answer = html("div", { class: "answer", "aria-live": "polite" });
  let latestRequestId = 0;

  function clear() {
    latestRequestId++;
    show(answer, note("Counts each neighbour at its peak. Asking holds nothing."));
  }

  async function ask(event) {
    event.preventDefault();
    const requestId = ++latestRequestId;
    const request = { mem: `${memory.valueAsNumber}G`, count: count.valueAsNumber, model: model.value };
    const [advice, failure] = await get("advice", request).then(
      (found) => [found],
      (error) => [null, error],
    );
    if (requestId !== latestRequestId) return;
    show(answer, advice ? granted(advice, request) : refused(failure, request));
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
    setModels: (models) => setOptions(model, "any model", models),
  };
}

function command(request, ...flags) {
  const wanted = [...(request.count > 1 ? ["-n", String(request.count)] : []), "--mem", request.mem];
  const words = ["gpuroom", "run", ...flags, ...wanted, ...(request.model ? ["--model", request.model] : [])];
  return `${words.map(shellWord).join(" ")} -- python train.py`;
}

function granted(advice, request) {
  const link = (gpu, position) => [
    position > 0 && ", ",
    html("a", { href: gpuAddress(advice.node, gpu.label) }, gpu.label),
  ];
  const leastBytes = Math.min(...advice.gpus.map((gpu) => gpu.room_bytes));
  const room = advice.gpus.length > 1 ? `at least ${size(leastBytes)} of room each` : `${size(leastBytes)} of room`;
  const place = html("strong", { class: "good" }, advice.node, " GPU ", advice.gpus.map(link));
  return [
    html("p", {}, place, ` ${advice.gpus.length > 1 ? "have" : "has"} ${room}. Run this there:`),
    commandBox(command(request, "--node", advice.node)),
    reasons(advice.reasons),
  ];
}

function refused(failure, request) {
  return [
    html("p", {}, html("strong", { class: "critical" }, prose(failure.message))),
    failure.body?.code === "no_room" && [
      note(`To wait for ${counted(request.count, "GPU")}, run this on the node of your choice:`),
      commandBox(command(request, "--wait")),
    ],
    failure.body?.reasons && reasons(failure.body.reasons.slice(1)),
  ];
}

const reasons = (lines) =>
  html("details", {}, html("summary", {}, `The reasons, as of ${clockSecond(nowS())}`), bullets(lines));
