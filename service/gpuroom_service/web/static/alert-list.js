// Alerts as rows. Each links to its job or GPU.

import { gpuAddress, jobAddress, nodeAddress, processAddress } from "./address.js";
import { html } from "./dom.js";
import { duration, epochS } from "./format.js";
import { jobPill } from "./process-table.js";
import { nowS } from "./server.js";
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

function address(alert) {
  if (alert.process_id) return processAddress(alert.process_id);
  return alert.gpu_label ? gpuAddress(alert.node, alert.gpu_label) : nodeAddress(alert.node);
}

const age = (alert) => duration(nowS() - epochS(alert.started_at));
const place = (alert) => (alert.gpu_label ? `${alert.node} GPU ${alert.gpu_label}` : alert.node);
const timeLeft = (alert) => alert.oom_in_seconds != null && `full in ${duration(alert.oom_in_seconds)}`;

export function alertLine(alert) {
  const isAboutWholeJob = alert.job && !alert.process_id && !alert.gpu_label;
  const href = isAboutWholeJob ? jobAddress(alert.job) : address(alert);
  return html(
    "a",
    { class: "alert-line", href, title: alert.summary },
    html("span", { class: ["kind", alert.severity], title: alert.severity }, KINDS[alert.kind] ?? alert.kind),
    html("span", { class: "summary" }, alert.summary),
    html("span", { class: ["when", timeLeft(alert) && alert.severity] }, timeLeft(alert) || `for ${age(alert)}`),
  );
}

export function alertCard(alert, control) {
  const heading = html(
    "header",
    {},
    html("span", { class: ["kind", alert.severity] }, KINDS[alert.kind] ?? alert.kind),
    html("a", { href: address(alert) }, place(alert)),
    alert.job && jobPill("job", alert.job),
    html("span", { class: "note" }, `${alert.severity}, for ${age(alert)}`),
    timeLeft(alert) && pill(timeLeft(alert), alert.severity),
    alert.silenced && pill("silenced"),
    control,
  );
  const body = [html("p", {}, prose(alert.summary)), html("p", { class: "note" }, prose(alert.action))];
  return html("article", { class: ["alert", alert.silenced && "silenced"] }, heading, body);
}
