// A large cluster on one screen: a tile for each node, with a stripe for each GPU.
//
// The stripes are one gradient instead of elements, so the browser's work depends only on the number of nodes.

import { addressWith } from "./address.js";
import { html } from "./dom.js";
import { counted, room, total } from "./format.js";
import { MANAGED, noReportText } from "./node-cards.js";

const MAX_NAMED_NODES = 400;
const SHADES = [
  ["free", "no job"],
  ["half", "over half is room"],
  ["some", "some room"],
  ["full", "under a tenth is room"],
  ["given", "given to a job"],
  ["unassigned", "ask Slurm or Kubernetes"],
  ["warning", "warning"],
  ["critical", "critical or unhealthy"],
  ["barred", "not advised"],
];
const ORDER = SHADES.map(([name]) => name);

function shade(gpu, node) {
  if (gpu.unhealthy) return "critical";
  if (gpu.severity) return gpu.severity;
  if (gpu.unavailable) return "barred";
  if (gpu.given_to || (node.managed && gpu.busy)) return "given";
  if (gpu.room_bytes == null) return node.managed ? "unassigned" : "barred";
  const ratio = gpu.room_bytes / gpu.total_bytes;
  return gpu.free ? "free" : ratio > 0.5 ? "half" : ratio > 0.1 ? "some" : "full";
}

export function nodeMap(nodes, advice) {
  const named = nodes.length <= MAX_NAMED_NODES;
  // Only the first tile is a Tab stop. The arrow keys move between tiles.
  const tiles = nodes.map((node, position) => tile(node, named, position === 0, advice?.node === node.node));
  return html("section", { class: ["map", "panel", named && "named"], "aria-label": "Nodes", onkeydown: step }, tiles);
}

function tile(node, named, first, chosen) {
  const gpus = node.gpus.filter((gpu) => !gpu.partitioned);
  const edge = (position) => `${((100 * position) / gpus.length).toFixed(1)}%`;
  // A small tile cannot show which GPU is which, so sort the stripes to look like one bar.
  const shades = gpus.map((gpu) => shade(gpu, node));
  if (!named) shades.sort((a, b) => ORDER.indexOf(a) - ORDER.indexOf(b));
  const stops = shades.map((name, position) => `var(--map-${name}) ${edge(position)} ${edge(position + 1)}`);
  const live = node.up && gpus.length > 0;
  const style = live ? `--gpus: ${gpus.length}; --stripes: linear-gradient(to right, ${stops.join()})` : "";
  const offer = node.managed ? MANAGED : `room ${room(total(gpus, (gpu) => gpu.room_bytes))}`;
  const state = node.up ? offer : `down, ${noReportText(node)}`;
  const title = [`${node.node}: ${counted(gpus.length, "GPU")}, ${state}`, ...(node.problems ?? [])].join("; ");
  const kinds = ["tile", !live && "down", chosen && "chosen"];
  const href = addressWith({ node: node.node, as: null });
  return html(
    "a",
    { class: kinds, href, title, style, tabindex: first ? 0 : -1, "data-key": node.node },
    named && html("bdi", {}, withoutDomain(node.node)),
  );
}

/** Names differ at the end of their first part. So the domain is left out, and the style cuts off their start. */
const withoutDomain = (name) => name.replace(/\.[a-z][\w-]*\.[\w.-]+$/i, "");

function step(event) {
  const tiles = [...event.currentTarget.children];
  const columns = getComputedStyle(event.currentTarget).gridTemplateColumns.split(" ").length;
  const move = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
  if (!move || event.altKey) return;
  event.preventDefault();
  tiles[tiles.indexOf(event.target) + move]?.focus();
}

export function mapLegend() {
  const entry = ([name, text]) =>
    html("li", {}, html("i", { class: "swatch", style: `background: var(--map-${name})` }), text);
  return html(
    "ul",
    { class: "legend" },
    SHADES.map(entry),
    html("li", {}, html("i", { class: "swatch down" }), "node down"),
  );
}
