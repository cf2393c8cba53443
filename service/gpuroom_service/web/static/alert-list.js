// Alerts as rows. Each links to its job or GPU.

import { gpuAddress, jobAddress, nodeAddress, processAddress, runAddress } from "./address.js";
import { age, clock } from "./dated.js";
import { html } from "./dom.js";
import { duration } from "./format.js";
import { jobPill } from "./process-table.js";
import { pill, prose } from "./widgets.js";

export const KINDS = {
  near_oom: "Nearly full",
  leak: "Leak",
  idle_holder: "Idle holder",
  idle_allocation: "Idle allocation",
  stray_context: "Stray context",
  over_claim: "Over its claim",
  wrong_gpu: "Wrong GPU",
  overbooked: "Overbooked",
  gpu_unhealthy: "Unhealthy GPU",
  node_down: "Node down",
  job_died: "Job died",
};
// These affect the users who are on the hardware, but are about nobody's job.
export const HARDWARE_KINDS = ["gpu_unhealthy", "node_down"];

function address(alert) {
  if (alert.process_id) return processAddress(alert.process_id);
  if (alert.kind === "job_died" && alert.claim_ids?.length) return runAddress(alert.claim_ids[0]);
  return alert.gpu_label ? gpuAddress(alert.node, alert.gpu_label) : nodeAddress(alert.node);
}

// A node has been down since its last report, which is earlier than the start of its alert.
const lasted = (alert) => age(alert.kind === "node_down" ? alert.seen_at : alert.started_at);
const place = (alert) => (alert.gpu_label ? `${alert.node} GPU ${alert.gpu_label}` : alert.node);
const timeLeft = (alert) => alert.oom_in_seconds != null && `full in ${duration(alert.oom_in_seconds)}`;
const kindName = (alert) =>
  html(
    "span",
    { class: ["kind", !alert.stale && alert.severity], title: alert.severity },
    KINDS[alert.kind] ?? alert.kind,
  );

export function alertLine(alert) {
  const isAboutWholeJob = alert.job && !alert.process_id && !alert.gpu_label;
  const href = isAboutWholeJob ? jobAddress(alert.job) : address(alert);
  const when = alert.stale ? `last seen ${clock(alert.seen_at)}` : timeLeft(alert) || `for ${lasted(alert)}`;
  return html(
    "a",
    { class: "alert-line", href, title: alert.summary, "data-key": alert.id },
    kindName(alert),
    html("span", { class: "summary" }, alert.summary),
    html("span", { class: ["when", timeLeft(alert) && alert.severity] }, when),
  );
}

export const alertHeading = (alert) => [
  kindName(alert),
  html("a", { href: address(alert) }, place(alert)),
  alert.job && jobPill("job", alert.job),
];

export function alertCard(alert, controls) {
  const snoozed = alert.snoozed_by?.length > 0 && `snoozed by ${alert.snoozed_by.join(", ")}`;
  const heading = html(
    "header",
    {},
    alertHeading(alert),
    html("span", { class: "note" }, `${alert.severity}, for ${lasted(alert)}`),
    timeLeft(alert) && pill(timeLeft(alert), alert.severity),
    alert.stale && pill(`last known at ${clock(alert.seen_at)}`),
    alert.silenced && pill("silenced"),
    snoozed && pill(snoozed),
    controls && html("span", { class: "controls", "data-key": "controls" }, controls),
  );
  const body = [html("p", {}, prose(alert.summary)), html("p", { class: "note" }, prose(alert.action))];
  return html("article", { class: ["alert", alert.silenced && "silenced"], "data-key": alert.id }, heading, body);
}
