// One process: its state while it runs, and its post-mortem after it has ended.

import { gpuAddress } from "./address.js";
import { alertCard } from "./alert-list.js";
import { chart } from "./chart.js";
import { html, show } from "./dom.js";
import { MIB, MINUTE_S, duration, epochS, moment, size, tenths } from "./format.js";
import { historyPanel } from "./history-panel.js";
import { gpuLink, lifeS, owner, tags } from "./process-table.js";
import { get } from "./server.js";
import { countdownTicks } from "./time-axis.js";
import { bullets, figureRow, note, panel, pill, prose, table } from "./widgets.js";

// Each verdict's heading, and its tone.
const VERDICTS = {
  leak: ["A slow climb", "critical"],
  spike: ["A sudden spike", "critical"],
  neighbour: ["A neighbour took the room", "critical"],
  too_big: ["Too big for this GPU", "critical"],
  wrong_gpu: ["The wrong GPU", "warning"],
  not_memory: ["Not GPU memory", "good"],
  unknown: ["No clear cause", "info"],
};

export function processView(query, refresh, id) {
  const [head, body] = [html("div", { class: "stack" }), html("div", { class: "stack" })];
  let [history, ended] = [null, null];

  async function load() {
    const why = await get(`processes/${encodeURIComponent(id)}/why`);
    const { process, ending } = why;
    if (ending) {
      show(head, heading(process), verdict(why));
      // The recording never changes, but the verdict can, when the exit status comes in.
      if (!ended) body.replaceChildren(...(ended = recorded(process, ending)));
      return;
    }
    const { alerts } = await get("alerts", { node: process.node });
    const own = alerts.filter((alert) => alert.process_id === id).map((alert) => alertCard(alert));
    show(head, heading(process), running(process), own.length > 0 && panel(null, own));
    history ??= historyPanel(
      "Memory used on its GPU, by all processes",
      { span: Math.max(MINUTE_S, 1.1 * lifeS(process)) },
      refresh,
    );
    if (!history.element.isConnected) body.replaceChildren(history.element);
    ended = null;
    await history.load(process.node, process.uuid ?? process.gpu);
  }

  return { title: "Job", element: html("div", { class: "page stack" }, head, body), load };
}

function heading(process) {
  const when = process.ended_at
    ? `ended ${moment(epochS(process.ended_at))}`
    : `since ${moment(epochS(process.started_at))}`;
  const facts = [owner(process), `PID ${process.pid}`, gpuLink(process), when].map((fact) => html("span", {}, fact));
  const title = html("h1", { class: "command-line" }, process.command ?? process.name ?? `PID ${process.pid}`);
  return html("header", {}, title, html("p", { class: "note facts" }, facts, tags(process)));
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

function verdict({ verdict: name, confidence, summary, evidence, suggestions, exit_status: status, process }) {
  const [cause, confidentTone] = VERDICTS[name] ?? [name, "info"];
  const doubtful = confidence === "low" && name !== "unknown";
  const [title, tone] = doubtful
    ? [`Perhaps ${cause[0].toLowerCase()}${cause.slice(1)}`, "warning"]
    : [cause, confidentTone];
  const facts = [`${confidence} confidence`, `peak ${size(process.peak_bytes)}`, `ran for ${duration(lifeS(process))}`];
  const column = (label, lines) => lines.length > 0 && html("div", {}, html("h3", {}, label), bullets(lines));
  return html(
    "section",
    { class: "panel verdict" },
    html(
      "header",
      { class: "facts" },
      html("h2", { class: tone }, title),
      facts.map((fact) => pill(fact)),
      status != null && pill(`exit status ${status}`),
    ),
    html("p", { class: "lead" }, prose(summary)),
    html("div", { class: "halves" }, column("Evidence", evidence), column("What to try", suggestions)),
  );
}

function recorded(process, { device, recording }) {
  if (!recording) return [panel(null, note("No recording of this job was kept."))];
  const limitBytes = device.total_bytes && device.total_bytes - (device.reserved_bytes ?? 0);

  function plot(label, spanS, series, ...footer) {
    const { element, draw } = chart();
    const describe = (atS) => `${atS > -90 ? `${tenths(Math.abs(atS))} s` : duration(-atS)} before the end`;
    // Extend the axis a little past the end, so that a spike in the last moment is visible.
    draw({ label, from: -spanS, to: spanS / 100, limitBytes, series, ticks: countdownTicks(spanS), describe });
    return panel(label, element, footer);
  }

  const [own, whole] = [
    ["own", "This job"],
    ["behind", "The whole GPU"],
  ];
  const line = ([kind, name], curve, spanS) => ({ kind, name, spans: spansOf(curve, spanS / 400) });
  const key = html(
    "ul",
    { class: "legend" },
    [own, whole].map(([kind, name]) => html("li", {}, html("i", { class: ["swatch", kind] }), name)),
  );
  const recordedS = recording.life[0]?.[0] ?? 0;
  const around = new URLSearchParams({
    span: Math.round(1.2 * recordedS + 10 * MINUTE_S),
    until: Math.round(epochS(process.ended_at) + 5 * MINUTE_S),
  });
  const wider = note(
    html(
      "a",
      { href: `${gpuAddress(process.node, process.uuid ?? process.gpu)}?${around}` },
      "The GPU's history at that time",
    ),
  );
  const plots = [
    recordedS > MINUTE_S && plot("Its life", recordedS, [line(own, recording.life, recordedS)], wider),
    plot(
      "Its last minute",
      MINUTE_S,
      [line(whole, recording.gpu_last_minute, MINUTE_S), line(own, recording.last_minute, MINUTE_S)],
      key,
    ),
  ];
  return [html("div", { class: "halves" }, plots), neighboursPanel(recording)];
}

/** Each point of a curve lasts until the next. The last point gets its own width, because it often shows the cause. */
function spansOf(curve, lastS) {
  return curve.map(([agoS, low, high], position) => {
    const next = curve[position + 1];
    return { from: -agoS, to: next ? -next[0] : lastS, low, high };
  });
}

function neighboursPanel({ neighbours, unlisted_bytes: unlistedBytes }) {
  const command = ({ identity }) =>
    html("div", {}, html("span", {}, identity.command ?? identity.name ?? `PID ${identity.pid}`));
  const columns = [
    ["Command", command, "job"],
    ["User", ({ identity }) => owner(identity)],
    ["PID", ({ identity }) => identity.pid, "number wide-only"],
    ["There for", (other) => duration(other.age_s), "number wide-only"],
    ["A minute before", (other) => size(other.before_bytes), "number wide-only"],
    ["Peak", (other) => size(other.peak_bytes), "number"],
  ];
  return panel(
    "Also on this GPU in that minute",
    neighbours.length ? table(columns, neighbours) : note("No other process was listed."),
    // The driver's lists never add up exactly.
    unlistedBytes > 100 * MIB && note(`${size(unlistedBytes)} belonged to no listed process.`),
  );
}
