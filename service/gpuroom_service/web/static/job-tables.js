// The tables of a job's report: its tasks, its GPUs and its processes.

import { gpuAddress, jobAddress } from "./address.js";
import { html, svg } from "./dom.js";
import { statePill } from "./ended-job-table.js";
import { UNKNOWN, duration, epochS, percent, size, whole } from "./format.js";
import { pagedTable } from "./paged-table.js";
import { commandLink, gpuLink } from "./process-table.js";
import { pill, prose } from "./widgets.js";

const STATES = {
  time_limit: ["stopped", "warning"],
  requeued: ["requeued", "warning"],
  unknown: ["state unknown", "warning"],
};
const ALL = ["All", (rows) => rows];
const BY_PEAK = ["Highest peak", (rows) => rows.toSorted((a, b) => b.peak_bytes - a.peak_bytes)];

export const jobState = (job) => [
  STATES[job.state] ? pill(...STATES[job.state]) : statePill(job),
  " ",
  prose(job.outcome),
];

/** The server counts only the GPUs that it knows to be unused, so its 0 means unknown if nothing was measured. */
export function unusedCount({ unused_gpu_count: count, utilization_ratio: ratio, gpus }) {
  const isKnown = gpus?.length ? gpus.some((gpu) => gpu.worked != null) : count > 0 || ratio != null;
  return isKnown ? count : null;
}

export function taskTable() {
  const columns = [
    ["Task", (task) => html("a", { href: jobAddress(task.id) }, task.id)],
    ["State", jobState, "wrapped"],
    ["Ran for", (task) => duration(task.duration_seconds), "number wide-only"],
    ["Unused GPUs", (task) => `${whole(unusedCount(task))} of ${whole(task.gpu_count)}`, "number wide-only"],
    ["Peak", (task) => size(task.peak_bytes), "number"],
    ["Busy", (task) => percent(task.utilization_ratio), "number"],
  ];
  const wentWrong = (task) => !["finished", "running", "ended"].includes(task.state) || task.cause != null;
  const selections = [ALL, ["Went wrong", (tasks) => tasks.filter(wentWrong)], BY_PEAK];
  return pagedTable("Tasks", columns, selections);
}

export function gpuTable() {
  const link = ({ node, uuid, label }) => html("a", { href: gpuAddress(node, uuid ?? label) }, `${node} GPU ${label}`);
  const columns = [
    ["GPU", link, "wrapped"],
    ["Peak", (gpu) => size(gpu.peak_bytes), "number"],
    ["Of", (gpu) => size(gpu.total_bytes), "number wide-only"],
    ["Busy", (gpu) => percent(gpu.utilization_ratio), "number"],
    ["Idle for", (gpu) => duration(gpu.idle_seconds), "number wide-only"],
    ["Utilisation", use, "use"],
  ];
  const selections = [ALL, ["Unused", (gpus) => gpus.filter((gpu) => gpu.worked === false)], BY_PEAK];
  return pagedTable("GPUs", columns, selections, (gpu) => `${gpu.node} ${gpu.label}`);
}

function use({ opened, worked, utilization: ratios }) {
  if (opened === false) return pill("never opened", "warning");
  if (worked === false) return pill("opened, but no work", "warning");
  if (!ratios.length) return UNKNOWN;
  // A step of 0% keeps a thin line, so that it differs from a step without a reading.
  const bar = (ratio, step) => (ratio == null ? "" : `M${step},105v${-5 - Math.round(100 * ratio)}h1V105Z`);
  const frame = { viewBox: `0 0 ${ratios.length} 105`, preserveAspectRatio: "none" };
  const described = { class: "sparkline", role: "img", "aria-label": "Utilisation over the job's time" };
  return svg("svg", { ...frame, ...described }, svg("path", { d: ratios.map(bar).join("") }));
}

/** Each process also needs the report's `seen_at`, because nothing says that it has run for longer than that. */
export function rankTable() {
  const ranS = (process) => epochS(process.ended_at ?? process.seen_at) - epochS(process.started_at);
  const columns = [
    ["Command", (process) => html("div", {}, commandLink(process)), "job"],
    ["Local rank", (process) => whole(process.local_rank), "number"],
    ["Where", gpuLink, "wide-only"],
    ["PID", (process) => process.pid, "number wide-only"],
    ["Peak", (process) => size(process.peak_bytes), "number"],
    ["Ran for", (process) => duration(ranS(process)), "number wide-only"],
  ];
  return pagedTable("Processes", columns, [ALL, BY_PEAK]);
}
