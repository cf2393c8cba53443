// GPU usage by user, node, account, namespace or job.

import { changeSettings, settings } from "./address.js";
import { HEADINGS, allocationBreakdown, allocationTotals } from "./allocation-usage.js";
import { html, show } from "./dom.js";
import {
  MINUTE_S,
  dayAndMinute,
  epochS,
  gibibytes,
  percent,
  tenths,
  total,
  totalHours,
  userName,
  whole,
} from "./format.js";
import { keptAnswer } from "./kept-answer.js";
import { shareBar, shareLegend } from "./share-bar.js";
import { shellWord } from "./shell.js";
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

function question() {
  const among = (options, value, otherwise) => (options.some(([each]) => each === value) ? value : otherwise);
  const { since, by, account, namespace } = settings();
  const asked = { since: among(SPANS, since, "7d"), by: among(GROUPS, by, "user") };
  return asked.by === "job" ? { ...asked, account, namespace } : asked;
}

export function usageView() {
  const [controls, body] = [html("div", { class: "controls" }), html("div", { class: "stack" })];
  // Agents send their totals once a minute, and summing them is expensive.
  const ask = keptAnswer(() => MINUTE_S);
  let drawn = null;

  /** The figures go at once, so that those of one span never stand under the name of another. */
  function draw() {
    const asked = question();
    drawn = null;
    show(
      controls,
      choice("Span", SPANS, asked.since, (since) => changeSettings({ since })),
      choice("Group", GROUPS, asked.by, (by) => changeSettings({ by, ...NO_FILTERS })),
    );
    show(body, panel(null, note("Asking the server…")));
  }

  async function load() {
    const usage = await ask("usage", { ...question(), limit: MAX_LINES });
    if (usage !== drawn) show(body, report(question(), usage));
    drawn = usage;
  }

  const header = html("header", { class: "spread" }, html("h1", {}, "Usage"), controls);
  return { title: "Usage", element: html("div", { class: "page stack" }, header, body), load, draw };
}

function report(asked, { by, since, until, usage: lines, next_offset: more }) {
  const filters = Object.keys(NO_FILTERS).filter((name) => asked[name]);
  const flags = filters.map((name) => ` --${name} ${shellWord(asked[name])}`).join("");
  const command = commandBox(`gpuroom usage --since ${asked.since} --by ${by}${flags} --csv`);
  const showAll = html("button", { type: "button", onclick: () => changeSettings(NO_FILTERS) }, "Show all jobs");
  const scope = filters.map((name) => `${name} ${asked[name]}`).join(" and ");
  return [
    html("p", { class: "note dates" }, `From ${dayAndMinute(epochS(since))} to ${dayAndMinute(epochS(until))}`),
    scope && html("div", { class: "controls" }, `Only the jobs of ${scope} are counted.`, showAll),
    more != null && note(`The totals count only the ${whole(MAX_LINES)} largest. Choose a shorter span for all.`),
    lines.length
      ? [figures(asked, lines), panel("For a spreadsheet", command)]
      : panel(null, note(`No ${NOTHING[by] ?? "process held GPU memory"} in this span.`)),
  ];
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
  return panel(
    null,
    figureRow([
      ["GPU-hours", tenths(totalHours(lines, (line) => line.gpu_hours)), "a shared GPU is split by memory"],
      ["Held", gibibytes(held), "GiB-hours"],
      ["Used", gibibytes(used), "GiB-hours, held while working"],
      ["Idle", gibibytes(idle), idle == null ? "GiB-hours" : `GiB-hours, ${percent(idle / held)} of all held`],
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
