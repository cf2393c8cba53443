// The post-mortem of a job that `run` or `queue` has reported, but that the driver never listed.

import { processAddress } from "./address.js";
import { html, show } from "./dom.js";
import { jobName, place, statePill } from "./ended-job-table.js";
import { duration, epochS, moment, size } from "./format.js";
import { verdictPanel } from "./postmortem.js";
import { failingLinePanel, holdersPanel } from "./probe-findings.js";
import { owner } from "./process-table.js";
import { get } from "./server.js";
import { note, panel, pill } from "./widgets.js";

export function runView([id]) {
  const element = html("div", { class: "page stack" });

  async function load() {
    const why = await get(`runs/${encodeURIComponent(id)}/why`);
    const { job } = why;
    // The agent's report can come after the link was made. The page of the process also has the recordings.
    if (job.process) return location.replace(processAddress(job.process.id));
    const ended = `ended ${moment(epochS(job.ended_at))}`;
    const facts = [owner(job), place(job), ended].map((fact) => html("span", {}, fact));
    const title = html("h1", { class: "command-line" }, job.command ?? jobName(job));
    const peak = job.peak_bytes == null ? "unknown" : size(job.peak_bytes);
    const figures = [`peak ${peak}`, `ran for ${duration(job.duration_seconds)}`];
    show(
      element,
      html("header", {}, title, html("p", { class: "note facts" }, facts, job.id && pill(job.id), statePill(job))),
      verdictPanel({ ...why, exit_status: job.exit_status }, figures, why.evidence),
      failingLinePanel(why),
      holdersPanel(why),
      panel(null, note("The agent saw none of this job's processes on a GPU, so there is no recording of its memory.")),
    );
  }

  return { title: "Job", element, load };
}
