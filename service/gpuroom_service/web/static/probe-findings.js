// The line at which a job failed, and the variables that held its memory. Names and source are the user's own text.

import { html } from "./dom.js";
import { MIB, UNKNOWN, counted, size, total, whole } from "./format.js";
import { note, panel, table } from "./widgets.js";

const LISTED_HOLDERS = 8;
const KINDS = new Map([
  ["parameters", "Parameters"],
  ["gradients", "Gradients"],
  ["optimizer_state", "Optimizer state"],
  ["activations", "Activations"],
  ["unnamed", "Tensors that no variable leads to"],
]);

const code = (text) => html("code", {}, text);
const sizeAboveZero = (bytes) => (bytes < MIB ? "under 1 MiB" : size(bytes));

export function failingLinePanel({ location, rank, requested_bytes: requestedBytes }) {
  if (!location) return null;
  const place = [
    code(`${location.file}:${location.line}`),
    location.function && location.function !== "<module>" && [", in ", code(location.function)],
    rank != null && `, in rank ${rank}`,
    requestedBytes > 0 && `, asking for ${sizeAboveZero(requestedBytes)}`,
  ];
  return html(
    "section",
    { class: "panel failing-line" },
    html("h2", {}, "The line that failed"),
    html("p", {}, place),
    location.text && html("code", { class: "source-text" }, location.text),
  );
}

export function holdersPanel({ holders }) {
  if (!holders.length) return null;
  const sorted = [...holders].sort((a, b) => b.size_bytes - a.size_bytes);
  const [listed, rest] = [sorted.slice(0, LISTED_HOLDERS), sorted.slice(LISTED_HOLDERS)];
  const columns = [
    ["Name", ({ name }) => (name ? code(name) : UNKNOWN), "wrapped"],
    ["What it is", contents, "wrapped contents"],
    ["Size", (holder) => sizeOf([holder]), "number size"],
    ["Tensors", ({ tensors }) => whole(tensors), "number wide-only"],
    ["Largest shape", shape, "wrapped wide-only"],
    listed.some((holder) => holder.grows_at) && ["Grows at", growthLine, "wrapped grows"],
  ];
  return panel(
    "What held the memory",
    html("div", { class: "holders" }, table(columns.filter(Boolean), listed)),
    rest.length > 0 && note(`${counted(rest.length, "smaller holder")} had ${sizeOf(rest)}.`),
  );
}

function sizeOf(holders) {
  const bytes = total(holders, (holder) => holder.size_bytes);
  return `${bytes >= MIB && holders.some((holder) => holder.estimated) ? "about " : ""}${sizeAboveZero(bytes)}`;
}

function contents({ kind, container, tensors, graph_bytes: graphBytes }) {
  if (kind !== "tensors") return KINDS.get(kind) ?? kind;
  const what = container ? `Tensors in ${/^[aeiou]/i.test(container) ? "an" : "a"} ${container}` : "Tensors";
  const isSingle = !container && !(tensors > 1);
  const graphs = graphBytes >= MIB ? `, with ${isSingle ? "its autograd graph" : "their autograd graphs"}` : "";
  return `${isSingle ? "A tensor" : what}${graphs}`;
}

/** The server omits an empty shape, so only the dtype tells a scalar from a holder whose tensors were not read. */
function shape({ shape: lengths = [], dtype }) {
  if (!lengths.length && !dtype) return UNKNOWN;
  return [lengths.join(" × ") || "scalar", dtype].filter(Boolean).join(", ");
}

function growthLine({ grows_at: line }) {
  if (!line) return null;
  const label = `${line.file.split("/").at(-1)}:${line.line}`;
  return [html("span", { title: line.file }, label), line.text && code(line.text)];
}
