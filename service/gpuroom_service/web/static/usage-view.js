// GPU usage by user, node, account, namespace or job.

import { noteInAddress } from "./address.js";
import { HEADINGS, allocationBreakdown, allocationTotals } from "./allocation-usage.js";
import { html, show } from "./dom.js";
import { shellWord } from "./finder.js";
import { GIB, MINUTE_S, gibibytes, percent, tenths, total, userName, whole } from "./format.js";
import { get, nowS } from "./server.js";
import { shareBar, shareLegend } from "./share-bar.js";
import { choice, commandBox, figureRow, note, panel, table } from "./widgets.js";

const SPANS = [
  ["1d", "Day"],
  ["7d", "Week"],
  ["30d", "30 days"],
  ["1y", "Year"],
];
const GROUPS = [
  ["user", "By user"],
  ["node", "By node"],
  ["account", "By account"],
  ["namespace", "By namespace"],
  ["job", "By job"],
];
const NOTHING = { account: "Slurm job had a GPU", namespace: "pod had a GPU", job: "Slurm job or pod had a GPU" };
// These narrow the list of jobs.
const NO_FILTERS = { account: null, namespace: null };
const [MAX_ROWS, MAX_LINES] = [500, 10_000];

export function usageView(query, refresh) {
  const among = (options, value, otherwise) => (options.some(([each]) => each === value) ? value : otherwise);
  const asked = { since: among(SPANS, query.since, "7d"), by: among(GROUPS, query.by, "user") };
  if (asked.by === "job") Object.assign(asked, { account: query.account, namespace: query.namespace });
  const [controls, body] = [html("div", { class: "controls" }), html("div", { class: "stack" })];
  let [latestRequestId, drawnAtS] = [0, 0];

  function ask(change) {
    noteInAddress(Object.assign(asked, change));
    drawnAtS = 0;
    refresh();
  }

  async function load() {
    // Agents send their totals once a minute, and summing them is expensive.
    if (Math.abs(nowS() - drawnAtS) < MINUTE_S) return;
    const requestId = ++latestRequestId;
    show(
      controls,
      choice("Span", SPANS, asked.since, (since) => ask({ since })),
      choice("Group", GROUPS, asked.by, (by) => ask({ by, ...NO_FILTERS })),
    );
    const { by, usage: lines, next_offset: more } = await get("usage", { ...asked, limit: MAX_LINES });
    if (requestId !== latestRequestId) return;
    const filters = Object.keys(NO_FILTERS).filter((name) => asked[name]);
    const flags = filters.map((name) => ` --${name} ${shellWord(asked[name])}`).join("");
    const command = commandBox(`gpuroom usage --since ${asked.since} --by ${by}${flags} --csv`);
    const showAll = html("button", { type: "button", onclick: () => ask(NO_FILTERS) }, "Show all jobs");
    const scope = filters.map((name) => `${name} ${asked[name]}`).join(" and ");
    show(
      body,
      scope && html("div", { class: "controls" }, `Only the jobs of ${scope} are counted.`, showAll),
      more != null && note(`The totals count only the ${whole(MAX_LINES)} largest. Choose a shorter span for all.`),
      lines.length
        ? [figures(asked, lines), panel("For a spreadsheet", command)]
        : panel(null, note(`No ${NOTHING[by] ?? "process held GPU memory"} in this span.`)),
    );
    drawnAtS = nowS();
  }

  const header = html("header", { class: "spread" }, html("h1", {}, "Usage"), controls);
  return { title: "Usage", element: html("div", { class: "page stack" }, header, body), load };
}

function figures(asked, lines) {
  const [isAllocated, largest] = [asked.by in HEADINGS, lines.slice(0, MAX_ROWS)];
  const cut = lines.length > MAX_ROWS && note(`These are the ${MAX_ROWS} largest of ${whole(lines.length)}.`);
  return [
    isAllocated ? allocationTotals(lines) : totals(lines),
    panel(null, isAllocated ? allocationBreakdown(asked, largest) : breakdown(asked.by, largest), cut),
  ];
}

function split({ held_byte_hours: held, used_byte_hours: used, idle_byte_hours: idle }) {
  return { held, used, idle, idleRatio: idle == null ? null : idle / held };
}

function totals(lines) {
  const parts = lines.map(split);
  const [held, used, idle] = ["held", "used", "idle"].map((name) => total(parts, (part) => part[name]));
  const amount = (byteHours) => whole(byteHours && byteHours / GIB);
  return panel(
    null,
    figureRow([
      ["GPU-hours", tenths(total(lines, (line) => line.gpu_hours)), "a shared GPU is split by memory"],
      ["Held", amount(held), "GiB-hours"],
      ["Used", amount(used), "GiB-hours, held while working"],
      ["Idle", amount(idle), idle == null ? "GiB-hours" : `GiB-hours, ${percent(idle / held)} of all held`],
    ]),
  );
}

function breakdown(by, lines) {
  const rows = lines.map((line) => ({ ...line, ...split(line) }));
  const most = Math.max(1, ...rows.map((row) => row.held));
  const columns = [
    [by === "user" ? "User" : "Node", (row) => userName(row.name), "wrapped"],
    ["GPU-hours", (row) => tenths(row.gpu_hours), "number"],
    ["Memory held", (row) => shareBar(row, most), "share wide-only"],
    ["Held GiB-h", (row) => gibibytes(row.held), "number"],
    ["Used GiB-h", (row) => gibibytes(row.used), "number wide-only"],
    ["Idle GiB-h", (row) => gibibytes(row.idle), "number wide-only"],
    ["Idle", (row) => percent(row.idleRatio), "number"],
  ];
  return [table(columns, rows), shareLegend()];
}
