// One Slurm job, array or pod, over all its nodes: what it used, how it ended, and what to ask for next time.

import { processAddress } from "./address.js";
import { RATIO, chart } from "./chart.js";
import { html, show } from "./dom.js";
import { MINUTE_S, counted, duration, epochS, moment, percent, size, whole } from "./format.js";
import { gpuTable, jobState, rankTable, taskTable, unusedCount } from "./job-tables.js";
import { keptAnswer } from "./kept-answer.js";
import { owner } from "./process-table.js";
import { nowS } from "./server.js";
import { calendarTicks } from "./time-axis.js";
import { bullets, figureRow, note, panel, pill, prose } from "./widgets.js";

// Agents send a job's totals once a minute.
const RELOAD_S = 30;
// The exit status and the post-mortem can come a little after the end.
const SETTLED_S = 5 * MINUTE_S;
const MAX_NAMED_GPUS = 8;

export function jobView([id]) {
  const [head, curveCaption] = [html("div", { class: "stack" }), note()];
  const [curve, tasks, gpus, ranks] = [chart(), taskTable(), gpuTable(), rankTable()];
  const curvePanel = panel("Utilisation", curve.element, curveCaption);
  const ask = keptAnswer(keepS);
  let drawn = null;
  curvePanel.hidden = true;

  async function load() {
    const report = await ask(`jobs/${encodeURIComponent(id)}`);
    if (report === drawn) return;
    drawn = report;
    const remarks = [sentences("Next time", report.advice), sentences("Notes", report.notes)];
    show(head, heading(report), summary(report), remarks);
    curvePanel.hidden = !report.utilization.length;
    if (report.utilization.length) drawCurve(report);
    drawTables();
  }

  function drawTables() {
    if (!drawn) return;
    tasks.draw(drawn.tasks);
    gpus.draw(drawn.gpus);
    ranks.draw(drawn.processes.map((process) => ({ ...process, seen_at: drawn.seen_at })));
  }

  function drawCurve({ started_at: startedAt, duration_seconds: durationS, utilization: ratios }) {
    const [from, stepS] = [epochS(startedAt), durationS / ratios.length];
    const to = from + durationS;
    const spans = ratios
      .map((ratio, step) => ({ from: from + step * stepS, to: from + (step + 1) * stepS, low: ratio, high: ratio }))
      .filter((span) => span.high != null);
    const series = [{ kind: "busy", name: "Utilisation", spans }];
    const label = `Utilisation from ${moment(from)} to ${moment(to)}`;
    curve.draw({ label, from, to, scale: RATIO, series, ticks: calendarTicks(from, to), describe: moment });
    show(curveCaption, `Each step shows the mean over the job's GPUs in ${duration(stepS)}.`);
  }

  const parts = [head, curvePanel, tasks.element, gpus.element, ranks.element];
  return {
    title: `Job ${id}`,
    element: html("div", { class: "page stack job-report" }, parts),
    load,
    draw: drawTables,
  };
}

function keepS({ kind, state, ended_at: endedAt }) {
  if (!endedAt || nowS() - epochS(endedAt) < SETTLED_S) return RELOAD_S;
  // An array can start another task. A Slurm job whose exit is unknown may only be between two of its steps.
  return kind === "slurm_array" || (kind === "slurm_job" && state === "ended") ? SETTLED_S : Infinity;
}

function heading(report) {
  const at = (words, time) => time && `${words} ${moment(epochS(time))}`;
  const facts = [
    report.user && owner(report),
    report.account && `account ${report.account}`,
    at("started", report.started_at),
    at("ended", report.ended_at) ?? at("figures from", report.seen_at),
  ];
  const title = `${report.title[0].toUpperCase()}${report.title.slice(1)}${report.name ? ` (${report.name})` : ""}`;
  const line = facts.filter(Boolean).map((fact) => html("span", {}, fact));
  const simulated = report.simulated && pill("simulated", "simulated");
  return html("header", {}, html("h1", {}, title), html("p", { class: "note facts" }, line, simulated));
}

function summary(report) {
  const nodeCount = new Set(report.gpus.map((gpu) => gpu.node)).size;
  const where = report.tasks.length ? `in ${counted(report.tasks.length, "task")}` : `on ${counted(nodeCount, "node")}`;
  const [unused, whyId] = [unusedCount(report), report.why_process_id];
  const life = report.ended_at ? "Ran for" : report.state === "running" ? "Has run for" : "Seen for";
  const postmortem = whyId && html("a", { href: processAddress(whyId) }, "See the post-mortem");
  return panel(
    null,
    html("p", { class: "job-state" }, jobState(report)),
    report.why && html("p", {}, prose(report.why), " ", postmortem),
    figureRow([
      [life, duration(report.duration_seconds)],
      ["GPUs", whole(report.gpu_count), where],
      ["Unused GPUs", whole(unused), "with no work at all", unused > 0 && "warning"],
      ["Peak", size(report.peak_bytes), "the highest on one GPU"],
      ["Utilisation", percent(report.utilization_ratio), "the mean"],
    ]),
    unusedGpus(report),
  );
}

function unusedGpus(report) {
  const gpus = report.gpus.filter((gpu) => gpu.worked === false);
  const names = gpus.slice(0, MAX_NAMED_GPUS).map((gpu) => `${gpu.node} GPU ${gpu.label}`);
  const more = gpus.length > names.length ? `, and ${whole(gpus.length - names.length)} more` : "";
  const sentence = `It ${report.state === "running" ? "has done" : "did"} no work on ${names.join(", ")}${more}.`;
  return gpus.length > 0 && html("p", { class: "problem warning" }, sentence);
}

const sentences = (title, lines) => lines.length > 0 && panel(title, bullets(lines));
