// The ways from the Jobs view to the report on a Slurm job or a pod.

import { jobAddress } from "./address.js";
import { HOUR_COLUMNS, JOB_COLUMNS } from "./allocation-usage.js";
import { html } from "./dom.js";
import { MINUTE_S } from "./format.js";
import { keptAnswer } from "./kept-answer.js";
import { pagedTable } from "./paged-table.js";

const MAX_JOBS = 1000;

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
  const remark = "Those of the last day, with the largest first.";
  const list = pagedTable("Slurm jobs and pods", [...JOB_COLUMNS, ...HOUR_COLUMNS], { pageRows: 8, remark });
  // Agents send their totals once a minute, and summing them is expensive.
  const ask = keptAnswer(() => MINUTE_S);
  let latestRequestId = 0;

  async function load({ user, node }) {
    const requestId = ++latestRequestId;
    // The server cannot choose them by node, and a list of all nodes' jobs would pass for that node's.
    const lines = node ? [] : (await ask("usage", { by: "job", since: "1d", user, limit: MAX_JOBS })).usage;
    if (requestId === latestRequestId) list.draw(lines);
  }

  return { element: list.element, load };
}
