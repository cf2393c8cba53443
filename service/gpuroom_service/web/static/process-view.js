// One process: its state while it runs, and its post-mortem after it has ended.

import { alertCard } from "./alert-list.js";
import { clockAndAge } from "./dated.js";
import { html, show } from "./dom.js";
import { MIB, MINUTE_S, duration, epochS, moment, size, tenths } from "./format.js";
import { historyPanel } from "./history-panel.js";
import { postmortem } from "./postmortem.js";
import { gpuLink, lifeS, owner, tags } from "./process-table.js";
import { get, nowS } from "./server.js";
import { figureRow, note, panel } from "./widgets.js";

export function processView([id]) {
  const [head, body] = [html("div", { class: "stack" }), html("div", { class: "stack" })];
  let [history, ended] = [null, null];

  async function load() {
    const why = await get(`processes/${encodeURIComponent(id)}/why`, { with_silent: true });
    const { process, ending } = why;
    if (ending) {
      show(head, heading(process, ending.recording));
      if (!ended) body.replaceChildren((ended = postmortem(why)).element);
      ended.draw(why);
      return;
    }
    const { alerts } = await get("alerts", { node: process.node });
    const own = alerts.filter((alert) => alert.process_id === id).map((alert) => alertCard(alert));
    show(
      head,
      heading(process),
      (process.last_seen_at ? lastKnown : running)(process),
      own.length > 0 && panel(null, own),
    );
    const spanS = Math.max(MINUTE_S, 1.1 * (nowS() - epochS(process.started_at)));
    history ??= historyPanel("Memory used on its GPU, by all processes", spanS);
    if (!history.element.isConnected) body.replaceChildren(history.element);
    ended = null;
    await history.load(process.node, process.uuid ?? process.gpu, why.gpu_reserved_bytes);
  }

  return { title: "Job", element: html("div", { class: "page stack" }, head, body), load, draw: () => history?.draw() };
}

function heading(process, recording) {
  const when = process.ended_at
    ? `${recording?.unobserved_s ? "last seen" : "ended"} ${moment(epochS(process.ended_at))}`
    : `since ${moment(epochS(process.started_at))}`;
  const facts = [owner(process), `PID ${process.pid}`, gpuLink(process), when].map((fact) => html("span", {}, fact));
  const name = process.short_command ?? process.name ?? `PID ${process.pid}`;
  const whole = process.command && process.command !== name && note(html("code", {}, process.command));
  const title = html("h1", { class: "command-line" }, name);
  return html("header", {}, title, whole, html("p", { class: "note facts" }, facts, tags(process)));
}

function lastKnown(process) {
  const figures = [
    ["Held", size(process.used_bytes)],
    ["Peak", size(process.peak_bytes)],
    ["Seen for", duration(lifeS(process))],
  ];
  const remark = note(`${process.node} has not reported since then, so nothing shows whether this job still runs.`);
  return panel(`Last known at ${clockAndAge(process.last_seen_at)}`, figureRow(figures), remark);
}

function running(process) {
  const growth = process.growth_bytes_per_second;
  const figures = [
    ["Holds", size(process.used_bytes)],
    ["Peak", size(process.peak_bytes)],
    ["Running", duration(lifeS(process))],
    growth != null && ["Grows", `${tenths((growth * MINUTE_S) / MIB)} MiB`, "a minute"],
    process.oom_in_seconds != null && ["GPU full in", duration(process.oom_in_seconds), "if that goes on", "critical"],
    process.idle_seconds > 0 && ["Idle for", duration(process.idle_seconds)],
  ];
  return panel("Still running", figureRow(figures.filter(Boolean)), note("When it ends, this page says why."));
}
