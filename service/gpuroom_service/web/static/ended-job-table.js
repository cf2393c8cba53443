// Ended jobs as a table, with the outcomes that `gpuroom jobs` shows. Each row links to the job's post-mortem.

import { processAddress, runAddress } from "./address.js";
import { html } from "./dom.js";
import { UNKNOWN, duration, size } from "./format.js";
import { gpuLink, owner, tags, timeCell } from "./process-table.js";
import { pill, table } from "./widgets.js";

const TONES = { finished: "good", failed: "critical", interrupted: "warning", retried: "warning" };

export const jobName = (job) =>
  job.short_command ?? job.process?.name ?? (job.process ? `PID ${job.process.pid}` : "A job");
export const statePill = ({ state }) => state && pill(state, TONES[state]);

export function place(job) {
  if (job.process && job.gpu_labels.length === 1) return gpuLink(job.process);
  return job.node ? `${job.node}${job.gpu_labels.length ? ` GPU ${job.gpu_labels.join(",")}` : ""}` : UNKNOWN;
}

function command(job) {
  const [text, href] = [jobName(job), job.process ? processAddress(job.process.id) : runAddress(job.run_id)];
  const id = job.id && html("span", { class: "pill job-id" }, job.id);
  return html("div", {}, html("a", { href, title: job.command ?? text }, text), id, job.process && tags(job.process));
}

// Without a state, the words only say what the recording shows.
const outcome = (job) => [statePill(job) || pill("status unknown"), " ", job.outcome];

export const endedJobTable = (jobs) =>
  table(
    [
      ["Command", command, "job"],
      ["Outcome", outcome, "outcome"],
      ["User", owner, "wide-only"],
      ["Where", place, "wide-only"],
      ["Peak", (job) => size(job.peak_bytes), "number wide-only"],
      ["Ran for", (job) => duration(job.duration_seconds), "number wide-only"],
      ["Ended", (job) => timeCell(job.ended_at), "number"],
    ],
    jobs,
    (job) => job.run_id ?? job.process.id,
  );
