// The GPU-hours that Slurm or Kubernetes gave to jobs, by account, namespace or job.

import { addressOf, jobAddress } from "./address.js";
import { html } from "./dom.js";
import { UNKNOWN, percent, size, tenths, totalHours } from "./format.js";
import { shareBar, shareLegend } from "./share-bar.js";
import { figureRow, panel, table } from "./widgets.js";

export const HEADINGS = { account: "Account", namespace: "Namespace", job: "Job" };

const hours = (line) => ({ held: line.allocated_gpu_hours, used: line.used_gpu_hours, idle: line.idle_gpu_hours });
const idleRatio = ({ used, idle }) => (used + idle ? idle / (used + idle) : null);
const jobOwner = (line) => [line.account, line.user].filter(Boolean).join("/") || UNKNOWN;

export const JOB_COLUMNS = [
  ["Job", (line) => html("a", { href: jobAddress(line.name) }, line.name), "wrapped"],
  ["Owner", jobOwner, "wrapped wide-only"],
  ["Peak", (line) => size(line.peak_bytes), "number wide-only"],
];
export const HOUR_COLUMNS = [
  ["Held GPU-h", (line) => tenths(line.allocated_gpu_hours), "number"],
  ["Used GPU-h", (line) => tenths(line.used_gpu_hours), "number wide-only"],
  ["Idle GPU-h", (line) => tenths(line.idle_gpu_hours), "number"],
  ["Idle", (line) => percent(idleRatio(hours(line))), "number"],
  ["Busy", (line) => percent(line.utilization_ratio), "number wide-only"],
];

export function allocationTotals(lines) {
  const [held, used, idle] = ["held", "used", "idle"].map((name) => totalHours(lines, (line) => hours(line)[name]));
  const ratio = idleRatio({ used, idle });
  return panel(
    null,
    figureRow([
      ["Held", tenths(held), "GPU-hours that were given to jobs"],
      ["Used", tenths(used), "GPU-hours with work"],
      ["Idle", tenths(idle), ratio == null ? "GPU-hours" : `GPU-hours, ${percent(ratio)} of those with readings`],
    ]),
  );
}

/** An account or a namespace links to its jobs in the same span. */
export function allocationBreakdown({ by, since }, lines) {
  const most = Math.max(...lines.map((line) => line.allocated_gpu_hours));
  const jobsOf = (name) => addressOf("usage", { since, by: "job", [by]: name });
  const group = ({ name }) => (name == null ? "(none)" : html("a", { href: jobsOf(name) }, name));
  const columns = [
    ...(by === "job" ? JOB_COLUMNS : [[HEADINGS[by], group, "wrapped"]]),
    ["GPUs held", (line) => shareBar(hours(line), most), "share wide-only"],
    ...HOUR_COLUMNS,
  ];
  return [table(columns, lines, (line) => line.name), shareLegend()];
}
