// A card for each node, with a bar for each GPU.

import { gpuAddress } from "./address.js";
import { age } from "./dated.js";
import { html } from "./dom.js";
import { duration, gibibytes, model, ownerName, percent, room, roomGibibytes, size, userName } from "./format.js";
import { memoryBar, swatch } from "./memory-bar.js";
import { pill, prose } from "./widgets.js";

const [ROWS_PER_COLUMN, HEADING_ROWS] = [16, 2];

export const MANAGED = "Slurm or Kubernetes hands out these GPUs, so ask it for them";
export const noReportText = (node) => `no report for ${age(node.last_seen)}`;

/** `advice` is the finder's answer, whose GPUs are marked. */
export function nodeCards(nodes, onlyUser, advice) {
  // Cards flow down columns, so that short cards leave no gaps. A small cluster uses few columns, for longer bars. If
  // the cards fill many screens, columns would be too long to read, so rows are used instead.
  const rows = nodes.reduce((sum, node) => sum + node.gpus.length + HEADING_ROWS, 0);
  const style = `column-count: ${Math.min(nodes.length, Math.ceil(rows / ROWS_PER_COLUMN))}`;
  return html(
    "div",
    { class: ["cards", rows > 4 * ROWS_PER_COLUMN && "many"], style },
    nodes.map((node) => nodeCard(node, onlyUser, advice)),
  );
}

function nodeCard(node, onlyUser, advice) {
  const models = [...new Set(node.gpus.map((gpu) => model(gpu.name)))].join(", ");
  const chosen = advice?.node === node.node ? advice.gpus.map((gpu) => gpu.label) : [];
  const heading = html(
    "header",
    { class: "gpu-grid" },
    html(
      "div",
      { class: "node-name" },
      html("h2", { title: node.node }, node.node),
      html("span", { title: models }, models),
    ),
    ["GiB used", "room", "util"].map((text) => html("span", { class: "heading", "aria-hidden": "true" }, text)),
  );
  return html(
    "section",
    { class: ["card", "panel", !node.up && "down"], "data-key": node.node },
    heading,
    !node.up && html("p", { class: "problem critical" }, `Down: ${noReportText(node)}`),
    node.managed && html("p", { class: "problem note" }, MANAGED),
    node.problems?.map((problem) => html("p", { class: "problem warning" }, prose(problem))),
    node.gpus.map((gpu) => gpuRow(node, gpu, onlyUser, node.up && chosen.includes(gpu.label))),
  );
}

function gpuRow(node, gpu, onlyUser, chosen) {
  const holders = gpu.holders ?? [];
  const users = holders.map(ownerName).join(", ");
  const use = `${size(gpu.used_bytes)} of ${size(gpu.total_bytes)} used`;
  const spoken = `GPU ${gpu.label}: ${use}, room ${room(gpu.room_bytes)}`;
  const given = gpu.given_to && `given to job ${gpu.given_to}`;
  const remarks = [
    given && pill(given),
    gpu.last_users && pill(`last used by ${gpu.last_users.join(", ")}`),
    gpu.unavailable && pill(gpu.unavailable, gpu.unhealthy ? "critical" : null),
    gpu.oom_in_seconds != null && pill(`full in ${duration(gpu.oom_in_seconds)}`, gpu.severity ?? "warning"),
    gpu.held_back_for && pill(`room is held back for ${[...new Set(gpu.held_back_for)].map(userName).join(", ")}`),
    // Some drivers list processes without their memory, so the bar has no piece that shows the user's name.
    holders.some((holder) => holder.used_bytes == null) && pill(`used by ${users}`),
  ].filter(Boolean);
  // On a phone, the pieces of the bar are too narrow for names.
  const names = [
    ...holders.filter((holder) => holder.used_bytes != null).map((holder) => [swatch(holder.user), ownerName(holder)]),
    ...(gpu.used_by_jobs ?? []).map((job) => [swatch(null), job]),
  ].map((name) => html("span", {}, name));
  return html(
    "a",
    {
      class: ["gpu", "gpu-grid", chosen && "chosen"],
      href: gpuAddress(node.node, gpu.label),
      "data-key": gpu.label,
      "aria-label": [spoken, users, given, gpu.severity && `${gpu.severity} alert`, gpu.unavailable]
        .filter(Boolean)
        .join("; "),
    },
    html("span", { class: ["index", gpu.severity], title: gpu.severity && `${gpu.severity} alert` }, gpu.label),
    memoryBar(gpu, holders, { onlyUser, jobs: gpu.used_by_jobs }),
    html("span", { class: "used" }, gibibytes(gpu.used_bytes), html("small", {}, ` / ${gibibytes(gpu.total_bytes)}`)),
    html("span", { class: ["room", gpu.free && "good"] }, roomGibibytes(gpu.room_bytes)),
    html("span", { class: "util" }, percent(gpu.utilization_ratio)),
    names.length > 0 && html("span", { class: "names" }, names),
    remarks.length > 0 && html("span", { class: "remarks" }, remarks),
  );
}
