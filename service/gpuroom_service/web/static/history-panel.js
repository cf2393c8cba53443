// One GPU's memory and utilisation, from a year down to seconds.

import { changeSettings, settings } from "./address.js";
import { RATIO, chart } from "./chart.js";
import { html, show } from "./dom.js";
import { DAY_S, HOUR_S, MINUTE_S, duration, epochS, moment, size } from "./format.js";
import { get, nowS } from "./server.js";
import { calendarTicks } from "./time-axis.js";
import { choice } from "./widgets.js";

const SPANS = [
  [MINUTE_S, "1m"],
  [15 * MINUTE_S, "15m"],
  [HOUR_S, "1h"],
  [6 * HOUR_S, "6h"],
  [DAY_S, "1d"],
  [7 * DAY_S, "7d"],
  [30 * DAY_S, "30d"],
  [365 * DAY_S, "1y"],
];
const [MIN_SPAN_S, MAX_SPAN_S] = [10, 396 * DAY_S];
const MAX_RELOAD_S = MINUTE_S;

/** Within the limits, and in whole seconds. `untilS` is null if the chart ends now. */
function bounded(spanS, untilS) {
  return {
    spanS: Math.round(Math.min(MAX_SPAN_S, Math.max(MIN_SPAN_S, spanS))),
    untilS: untilS && untilS < nowS() - 1 ? Math.round(Math.max(untilS, nowS() - MAX_SPAN_S)) : null,
  };
}

function move(nextSpanS, nextUntilS) {
  const { spanS, untilS } = bounded(nextSpanS, nextUntilS);
  changeSettings({ span: spanS, until: untilS });
}

// Each has a label, a sign, its keys, and what it does to the present zoom.
const MOVES = [
  ["Earlier", "←", ["ArrowLeft"], ({ spanS, untilS }) => move(spanS, (untilS ?? nowS()) - spanS / 2)],
  ["Zoom out", "−", ["-"], ({ spanS, untilS }) => move(2 * spanS, untilS && untilS + spanS / 2)],
  [
    "Zoom in",
    "+",
    ["+", "="],
    ({ spanS, untilS }) => spanS > MIN_SPAN_S && move(spanS / 2, untilS && untilS - spanS / 4),
  ],
  ["Later", "→", ["ArrowRight"], ({ spanS, untilS }) => move(spanS, (untilS ?? nowS()) + spanS / 2)],
];

/** The zoom is in the settings `span` and `until`, in seconds. Without them, the chart shows `usualSpanS` up to now. */
export function historyPanel(title, usualSpanS = HOUR_S) {
  const zoom = () => bounded(Number(settings().span) || usualSpanS, Number(settings().until));
  const [memory, utilization] = [0, 1].map(() => chart((fromS, toS) => move(toS - fromS, toS)));
  const [controls, caption] = [html("div", { class: "controls" }), html("p", { class: "note" })];
  let drawn = null;

  function drawControls() {
    const { spanS, untilS } = zoom();
    const button = ([label, text, , act]) =>
      html("button", { type: "button", "aria-label": label, title: label, onclick: () => act(zoom()) }, text);
    const presets = choice("Span", SPANS, untilS ? null : spanS, (chosenS) => move(chosenS, null));
    show(controls, presets, html("div", { class: "choice" }, MOVES.map(button)));
  }

  const onkeydown = (event) => {
    const act = MOVES.find(([, , keys]) => keys.includes(event.key))?.[3];
    if (!act || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    act(zoom());
  };
  for (const { element } of [memory, utilization]) Object.assign(element, { tabIndex: 0, onkeydown });
  utilization.element.classList.add("low");

  async function load(node, gpu, reservedBytes) {
    const { spanS, untilS } = zoom();
    const [asked, to] = [`${gpu} ${spanS} ${untilS}`, untilS ?? nowS()];
    const from = to - spanS;
    drawControls();
    // A long span is expensive to load, and rarely moves by a whole pixel, so reload it less often.
    if (drawn?.asked === asked && Math.abs(nowS() - drawn.atS) < Math.min(MAX_RELOAD_S, drawn.stepS / 2)) return;
    const [since, until] = [from, to].map((atS) => new Date(1000 * atS).toISOString());
    const history = await get("history", { node, gpu, since, until, points: 1000 });
    const stepS = history.step_seconds;
    const spanAt = (time, low, high) => ({ from: epochS(time), to: epochS(time) + stepS, low, high });
    const spans = history.points.map((point) => spanAt(point.time, point.min_bytes, point.max_bytes));
    const ratios = history.points
      .filter((point) => point.utilization_ratio != null)
      .map(({ time, utilization_ratio: ratio }) => spanAt(time, ratio, ratio));
    const peak = `Peak ${size(spans.length ? Math.max(...spans.map((span) => span.high)) : null)}`;
    const when = `from ${moment(from)} to ${moment(to)}`;
    const limitBytes = history.total_bytes && history.total_bytes - (reservedBytes ?? 0);
    const axis = { from, to, ticks: calendarTicks(from, to), describe: moment };
    memory.draw({ ...axis, label: `${peak} ${when}`, limitBytes, series: [{ kind: "own", name: "Used", spans }] });
    const busy = { kind: "busy", name: "Utilisation", spans: ratios };
    utilization.draw({ ...axis, label: `Utilisation ${when}`, scale: RATIO, series: [busy] });
    show(
      caption,
      html("strong", {}, peak),
      ` ${when}. Each step shows the lowest and highest memory use, and the mean utilisation, in ${duration(stepS)}.`,
      " Drag to zoom.",
    );
    drawn = { asked, atS: nowS(), stepS };
  }

  const header = html("header", { class: "spread" }, html("h2", {}, title), controls);
  const charts = [memory.element, html("h2", {}, "Utilisation"), utilization.element];
  return { element: html("section", { class: "panel history" }, header, charts, caption), load, draw: drawControls };
}
