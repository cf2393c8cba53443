// The ways from the Jobs view to the report on a Slurm job or a pod.

import { countSetting, jobAddress, settings } from "./address.js";
import { HOUR_COLUMNS, JOB_COLUMNS } from "./allocation-usage.js";
import { clock } from "./dated.js";
import { html, show } from "./dom.js";
import { UNKNOWN } from "./format.js";
import { jobState } from "./job-tables.js";
import { keptAnswer } from "./kept-answer.js";
import { note, pager, table } from "./widgets.js";

const PAGE_ROWS = 8;
// Agents send their totals once a minute, and summing them is expensive.
const RELOAD_S = 30;
const TITLE = "Slurm jobs and pods";

export function jobOpener() {
  const label = "Slurm job or pod";
  const title = "A Slurm job such as 4821, a task such as 4830_3, or a pod as NAMESPACE/NAME";
  const input = html("input", { placeholder: label, "aria-label": label, title, maxlength: 507, required: true });

  function onsubmit(event) {
    event.preventDefault();
    if (input.value.trim()) location.hash = jobAddress(input.value.trim());
  }

  return html("form", { class: "controls", onsubmit }, input, html("button", {}, "Open"));
}

export function recentJobs() {
  const element = html("section", { class: "panel", "aria-label": TITLE, hidden: true });
  const ask = keptAnswer(() => RELOAD_S);
  const [name, ...details] = JOB_COLUMNS;
  const state = ["State", (job) => (job.state ? jobState(job) : UNKNOWN), "outcome"];
  const hours = HOUR_COLUMNS.map(([heading, cell, kind]) => [
    heading,
    cell,
    heading === "Idle" ? kind : "number wide-only",
  ]);

  async function load() {
    const [{ user, node }, offset] = [settings(), countSetting("scheduled_from")];
    // The server cannot choose them by node, and a list of all nodes' jobs would pass for that node's.
    if (node) return void (element.hidden = true);
    const answer = await ask("usage/jobs", { since: "1d", user_like: user, offset, limit: PAGE_ROWS });
    const rows = answer.jobs.map(({ usage, ...job }) => ({ ...usage, ...job }));
    const remark = note(`Those of the last day, with the largest first, as of ${clock(answer.time)}.`);
    element.hidden = !rows.length && !offset;
    show(
      element,
      html("header", { class: "spread" }, html("h2", {}, TITLE), remark),
      table([name, state, ...details, ...hours], rows, (row) => row.name),
      pager("scheduled_from", PAGE_ROWS, answer.next_offset),
    );
  }

  return { element, load };
}
