// The form "I need 20 GiB on 2 GPUs". It shows the advice, its reasons and a command. Only the command makes a claim.
// The question is in the address, and is asked again at each refresh, so the answer is as new as the bars beside it.

import { changeSettings, gpuAddress, settings } from "./address.js";
import { html, show } from "./dom.js";
import { counted, room } from "./format.js";
import { Refusal, get } from "./server.js";
import { shellWord } from "./shell.js";
import { bullets, commandBox, note, prose, setOptions } from "./widgets.js";

const NO_QUESTION = { need: null, gpus: null, of: null };

/** The query for `GET advice`, or null if nothing is asked. */
function question() {
  const { need, gpus, of: model, node } = settings();
  return need ? { mem: `${need}G`, count: gpus ?? "1", model, node_like: node?.trim() } : null;
}

export function finder() {
  const { need = 20, gpus = settings().need ? 1 : 2, of: firstModel = "" } = settings();
  const number = (label, limits) => html("input", { type: "number", required: true, "aria-label": label, ...limits });
  const memory = number("GiB on each GPU", { value: need, min: 0.1, max: 65536, step: "any" });
  const count = number("Number of GPUs", { value: gpus, min: 1, max: 256 });
  const model = html("select", { "aria-label": "GPU model" });
  const answer = html("div", { class: "answer", "aria-live": "polite" });
  let answered = null;
  setOptions(model, "any model", [], firstModel);

  /** The answer counts only while its question is the one in the address. */
  const current = () => (answered?.asked === JSON.stringify(question()) ? answered : {});

  async function load() {
    const request = question();
    if (!request) return void (answered = null);
    const asked = JSON.stringify(request);
    try {
      answered = { asked, advice: await get("advice", request) };
    } catch (error) {
      if (!(error instanceof Refusal && [409, 422].includes(error.status))) throw error;
      answered = { asked, refusal: error.body };
    }
  }

  function draw(models) {
    const [request, { advice, refusal }] = [question(), current()];
    setOptions(model, "any model", models);
    if (!request) show(answer, note("Room allows for the peaks of the other jobs. Asking reserves nothing."));
    else if (!advice && !refusal) show(answer, note("Asking the server…"));
    else show(answer, advice ? granted(advice, request) : refused(refusal, request));
  }

  function onsubmit(event) {
    event.preventDefault();
    changeSettings({ need: memory.valueAsNumber, gpus: count.valueAsNumber, of: model.value });
  }

  const form = html(
    "form",
    { onsubmit, oninput: () => changeSettings(NO_QUESTION) },
    html("span", {}, "I need", memory, "GiB"),
    html("span", {}, "on", count, "GPUs"),
    model,
    html("button", { class: "primary" }, "Find room"),
  );
  const element = html("section", { class: "finder panel", "aria-label": "Find room" }, form, answer);
  return { element, load, draw, advice: () => current().advice };
}

function command(request, ...flags) {
  const wanted = [...(request.count > 1 ? ["-n", request.count] : []), "--mem", request.mem];
  const words = ["gpuroom", "run", ...flags, ...wanted, ...(request.model ? ["--model", request.model] : [])];
  return `${words.map(shellWord).join(" ")} -- python train.py`;
}

function granted(advice, request) {
  const link = (gpu, position) => [
    position > 0 && ", ",
    html("a", { href: gpuAddress(advice.node, gpu.label) }, gpu.label),
  ];
  const least = room(Math.min(...advice.gpus.map((gpu) => gpu.offered_bytes)));
  const offer = advice.gpus.length > 1 ? `have at least ${least} of room each` : `has ${least} of room`;
  const place = html("strong", { class: "good" }, advice.node, " GPU ", advice.gpus.map(link));
  return [
    html("p", {}, place, ` ${offer}. Run this there:`),
    commandBox(command(request, "--node", advice.node)),
    reasons(advice.reasons, request),
  ];
}

function refused({ error, reasons: lines = [], nodes_to_wait_on: nodes = [] }, request) {
  const where = new Intl.ListFormat("en-GB", { type: "disjunction" }).format(nodes);
  return [
    html("p", {}, html("strong", { class: "critical" }, prose(error))),
    nodes.length > 0 && [
      note(`To wait for ${counted(Number(request.count), "GPU")}, run this on ${where}:`),
      commandBox(command(request, "--wait")),
    ],
    lines.length > 1 && reasons(lines.slice(1), request),
  ];
}

function reasons(lines, request) {
  const title = request.node_like ? "The reasons, for the nodes that the filter shows" : "The reasons";
  const hint = note("To ask about one node, type its name into the Node filter below.");
  return html("details", { "data-key": "reasons" }, html("summary", {}, title), bullets(lines), hint);
}
