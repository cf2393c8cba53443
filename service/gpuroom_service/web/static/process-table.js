// Processes as a table. Each row links to the process's page.

import { gpuAddress, jobAddress, processAddress } from "./address.js";
import { age, clock } from "./dated.js";
import { html } from "./dom.js";
import { MINUTE_S, duration, epochS, ownerName, size } from "./format.js";
import { swatch } from "./memory-bar.js";
import { nowS } from "./server.js";
import { pill, table } from "./widgets.js";

/** Nothing says that a process on a silent node has run for longer than it was seen. */
export function lifeS(process) {
  const end = process.ended_at ?? process.last_seen_at;
  return (end ? epochS(end) : nowS()) - epochS(process.started_at);
}

/** A clock time with its age below it. */
export const timeCell = (time) => [clock(time), html("small", { class: "age" }, `${age(time)} ago`)];

// By UUID, since a MIG instance shares its index with its parent.
export const gpuLink = (process) =>
  html(
    "a",
    { href: gpuAddress(process.node, process.uuid ?? process.gpu) },
    `${process.node} GPU ${process.gpu_label}`,
  );

const UNCERTAIN_USER = "This name comes from a uid inside a container. Someone else may have started the job.";

export function owner(job) {
  const title = job.user_is_uncertain ? UNCERTAIN_USER : null;
  return html("span", { class: "owner", title }, swatch(job.user), ownerName(job));
}

export const jobPill = (kind, id) => html("a", { class: "pill", href: jobAddress(id) }, `${kind} ${id}`);

export const tags = (process) => [
  process.last_seen_at && pill(`unknown since ${clock(process.last_seen_at)}`, "warning"),
  process.slurm_job && jobPill("Slurm", process.slurm_alias ?? process.slurm_job),
  process.pod
    ? jobPill("pod", [process.namespace, process.pod].filter(Boolean).join("/"))
    : process.container && pill(`container ${process.container}`),
  process.oom_in_seconds != null && pill(`full in ${duration(process.oom_in_seconds)}`, "warning"),
  !process.ended_at &&
    process.idle_seconds > 10 * MINUTE_S &&
    pill(`idle ${duration(process.idle_seconds)}`, "warning"),
];

export function commandLink(process) {
  const text = process.short_command ?? process.name ?? `PID ${process.pid}`;
  return html("a", { href: processAddress(process.id), title: process.command ?? text }, text);
}

function held(process) {
  const text = size(process.used_bytes);
  return process.last_seen_at ? html("span", { class: "note" }, `was ${text}`) : text;
}

export function processTable(processes, { ended = false, withGpu = false }) {
  const columns = [
    ["Command", (process) => html("div", {}, commandLink(process), tags(process)), "job"],
    ["User", owner],
    withGpu && ["Where", gpuLink, "wide-only"],
    ["PID", (process) => process.pid, "number wide-only"],
    !ended && ["Holds", held, "number"],
    ["Peak", (process) => size(process.peak_bytes), "number wide-only"],
    [ended ? "Ran for" : "Run time", (process) => duration(lifeS(process)), "number wide-only"],
    !ended && ["Started", (process) => clock(process.started_at), "number wide-only"],
    ended && ["Ended", (process) => timeCell(process.ended_at), "number"],
  ];
  return table(columns.filter(Boolean), processes);
}
