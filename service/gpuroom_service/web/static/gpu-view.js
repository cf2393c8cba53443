// One GPU: its state, its history, and its running and ended processes.

import { addressOf, gpuAddress, jobAddress, nodeAddress } from "./address.js";
import { alertCard } from "./alert-list.js";
import { html, show } from "./dom.js";
import { MINUTE_S, UNKNOWN, duration, percent, room, size, userName, whole } from "./format.js";
import { historyPanel } from "./history-panel.js";
import { memoryBar } from "./memory-bar.js";
import { MANAGED } from "./node-cards.js";
import { processTable } from "./process-table.js";
import { Refusal, get } from "./server.js";
import { bullets, figureRow, note, panel } from "./widgets.js";

const MAX_ENDED = 25;
const UUID = /^(GPU|MIG)-/;

/** `name` is the GPU's label or its UUID. */
export function gpuView([node, name]) {
  const history = historyPanel("Memory used");
  const [head, foot] = [html("div", { class: "stack" }), html("div", { class: "stack" })];
  const processes = async (query) => (await get("processes", { node, ...query })).processes;
  const endedOn = (uuid) => (uuid ? processes({ uuid, state: "ended", limit: MAX_ENDED }) : []);

  async function load() {
    const [{ gpus }, { alerts }] = await Promise.all([get("gpus", { node }), get("alerts", { node })]);
    // If a missing GPU and a present one share a label, show the present one.
    const named = gpus.filter((each) => [each.label, each.uuid].includes(name));
    const gpu = named.find((each) => each.used_bytes != null) ?? named[0];
    if (gpu) return loadListed(gpu, gpus, alerts);
    if (UUID.test(name)) return loadUnlisted(gpus);
    throw new Refusal(404, {
      error: `There is no GPU '${name}' on a node called '${node}'. The cluster view lists them.`,
    });
  }

  async function loadListed(gpu, gpus, alerts) {
    const isSilent = gpu.stale && gpu.uuid;
    const [running, ended] = await Promise.all([
      isSilent ? processes({ uuid: gpu.uuid, state: "living", with_silent: true }) : gpu.processes,
      endedOn(gpu.uuid),
    ]);
    const cards = alerts.filter((alert) => concerns(alert, gpu)).map((alert) => alertCard(alert));
    show(head, heading(gpu, gpus), state(gpu), cards.length > 0 && panel(null, cards));
    show(foot, runningPanel(gpu, running), endedPanel(gpu, ended));
    await history.load(node, gpu.uuid ?? gpu.label, gpu.reserved_bytes);
  }

  /** A card can be replaced, and a MIG instance removed. Its history and its jobs stay under its UUID. */
  async function loadUnlisted(gpus) {
    const [ended] = await Promise.all([endedOn(name), history.load(node, name)]);
    const gpu = { node, uuid: name, label: ended[0]?.gpu_label ?? "" };
    const gone = html(
      "p",
      { class: "problem warning" },
      `${node} does not list this GPU now. This is what is on record.`,
    );
    show(head, heading(gpu, gpus), panel(null, gone));
    show(foot, endedPanel(gpu, ended));
  }

  const element = html("div", { class: "page stack" }, head, history.element, foot);
  return { title: `${node} GPU ${name}`, element, load, draw: history.draw };
}

/** An alert without a GPU is about the whole node, or about all GPUs of one job. */
function concerns(alert, gpu) {
  if (alert.gpu_label != null) return alert.gpu_label === gpu.label;
  return alert.job == null || gpu.allocations.some((allocation) => allocation.job === alert.job);
}

function heading(gpu, gpus) {
  const link = (each) =>
    html("a", { href: gpuAddress(each.node, each.label), "aria-current": each === gpu && "page" }, each.label);
  const title = html(
    "div",
    {},
    html("h1", {}, html("a", { href: nodeAddress(gpu.node) }, gpu.node), ` GPU ${gpu.label}`),
    note(
      [gpu.name, gpu.uuid, gpu.unified_memory && "unified memory: the figures are the host's RAM"]
        .filter(Boolean)
        .join(" · "),
    ),
  );
  const siblings = html("div", { class: "choice", role: "group", "aria-label": "This node's GPUs" }, gpus.map(link));
  return html("header", { class: "spread" }, title, gpus.length > 1 && siblings);
}

function state(gpu) {
  const unusedPart = (claim) => ({ user: claim.user, claimed_bytes: claim.claimed_bytes - claim.used_bytes });
  const jobs = gpu.processes_known ? [] : gpu.allocations.map((allocation) => allocation.job);
  const measured = (value, unit) => (value == null ? UNKNOWN : `${whole(value)} ${unit}`);
  return panel(
    null,
    gpu.unavailable &&
      html(
        "p",
        { class: ["problem", gpu.healthy ? "warning" : "critical"] },
        `No job is sent here (${gpu.unavailable}).`,
      ),
    gpu.managed && note(`${MANAGED}.`),
    gpu.allocations.map(allocationLine),
    figureRow([
      ["Room", room(gpu.offered_bytes), "for a new job", gpu.offered_bytes > 0 && "good"],
      ["Used", size(gpu.used_bytes), `of ${size(gpu.total_bytes)}`],
      ["Peak", size(gpu.peak_bytes), gpu.exporter ? `unknown to ${gpu.exporter}` : "in the last minute"],
      ["Utilisation", percent(gpu.utilization_ratio)],
      ["Temperature", measured(gpu.temperature_celsius, "°C")],
      ["Power", measured(gpu.power_watts, "W")],
    ]),
    html("div", { class: "large" }, memoryBar(gpu, [...gpu.processes, ...gpu.claims.map(unusedPart)], { jobs })),
  );
}

function allocationLine({ job, slurm_job: slurmJob, user, idle_seconds: idleS }) {
  const link = html("a", { href: jobAddress(job) }, `${slurmJob ? "Slurm job" : "pod"} ${job}`);
  // A shorter pause is a part of the work, such as saving a checkpoint.
  const idle = idleS >= MINUTE_S && `The job has done no work on it for ${duration(idleS)}.`;
  const given = ["It is given to ", link, user && ` of ${user}`, ". "];
  return html("p", { class: "allocation" }, given, idle && html("span", { class: "problem warning" }, idle));
}

function runningPanel(gpu, running) {
  const processes = running.toSorted((a, b) => b.used_bytes - a.used_bytes);
  const cause = gpu.stale ? "the node is silent" : `${gpu.exporter ?? "the driver"} gives no list of processes`;
  const none = gpu.processes_known ? "No process is listed." : `Unknown, since ${cause}.`;
  const use = (claim) => (claim.used_bytes == null ? "" : `, and uses ${size(claim.used_bytes)} of it`);
  const claims = [
    ...gpu.claims.map((claim) => `${userName(claim.user)} claims ${size(claim.claimed_bytes)}${use(claim)}.`),
    ...gpu.held_back.map(
      ({ held_back_bytes: bytes, user, request }) =>
        `${size(bytes)} is held back for ${userName(user)}, who waits for ${request}.`,
    ),
  ];
  return panel(
    gpu.stale ? "Last known to run" : "Running",
    processes.length ? processTable(processes, { ended: false }) : note(none),
    claims.length > 0 && bullets(claims),
  );
}

function endedPanel(gpu, ended) {
  const more = html("a", { href: addressOf("jobs", { node: gpu.node }) }, "All of this node's jobs");
  return panel(
    "Ended lately",
    ended.length ? processTable(ended, { ended: true }) : note(gpu.exporter ? "Unknown." : "None."),
    note(more),
  );
}
