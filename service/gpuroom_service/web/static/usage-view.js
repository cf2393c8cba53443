// GPU usage by user or by node.

import { noteInAddress } from "./address.js";
import { html, show } from "./dom.js";
import { GIB, MINUTE_S, gibibytes, percent, tenths, total, userName, whole } from "./format.js";
import { get, nowS } from "./server.js";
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
];
const MAX_ROWS = 500;

export function usageView(query, refresh) {
  const among = (options, value, otherwise) => (options.some(([each]) => each === value) ? value : otherwise);
  const asked = { since: among(SPANS, query.since, "7d"), by: among(GROUPS, query.by, "user") };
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
      choice("Group", GROUPS, asked.by, (by) => ask({ by })),
    );
    const { by, usage: lines } = await get("usage", { ...asked, limit: 10_000 });
    if (requestId !== latestRequestId) return;
    const exported = panel("For a spreadsheet", commandBox(`gpuroom usage --since ${asked.since} --by ${by} --csv`));
    show(
      body,
      lines.length
        ? [totals(lines), breakdown(by, lines), exported]
        : panel(null, note("No process held GPU memory in this span.")),
    );
    drawnAtS = nowS();
  }

  const header = html("header", { class: "spread" }, html("h1", {}, "Usage"), controls);
  return { title: "Usage", element: html("div", { class: "page stack" }, header, body), load };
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
  const rows = lines.slice(0, MAX_ROWS).map((line) => ({ ...line, ...split(line) }));
  const most = Math.max(1, ...rows.map((row) => row.held));
  const piece = (kind, amount) =>
    amount > 0 && html("span", { class: kind, style: `width: ${(100 * amount) / most}%` });
  const bar = ({ held, used, idle }) =>
    html("div", {}, piece("own", used), piece("idle", idle), piece("behind", held - used - idle));
  const columns = [
    [by === "user" ? "User" : "Node", (row) => userName(row.name), "wrapped"],
    ["GPU-hours", (row) => tenths(row.gpu_hours), "number"],
    ["Memory held", bar, "share wide-only"],
    ["Held GiB-h", (row) => gibibytes(row.held), "number"],
    ["Used GiB-h", (row) => gibibytes(row.used), "number wide-only"],
    ["Idle GiB-h", (row) => gibibytes(row.idle), "number wide-only"],
    ["Idle", (row) => percent(row.idleRatio), "number"],
  ];
  const entry = ([kind, text]) => html("li", {}, html("i", { class: ["swatch", kind] }), text);
  const key = html(
    "ul",
    { class: "legend wide-only" },
    [
      ["own", "used"],
      ["idle", "idle"],
      ["behind", "the driver did not say"],
    ].map(entry),
  );
  return panel(
    null,
    table(columns, rows),
    key,
    lines.length > MAX_ROWS && note(`These are the ${MAX_ROWS} largest of ${whole(lines.length)}.`),
  );
}
