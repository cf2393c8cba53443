// One GPU's memory and utilisation, from a year down to seconds.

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

/** `start` is {span, until} in seconds. Without `until`, the chart ends now. `moved` is called with each change. */
export function historyPanel(title, start, moved) {
  let [spanS, untilS, drawn] = [HOUR_S, null, null];
  let pending = start; // Until the first load, `nowS` may still be the browser's own clock.
  const zoom = (fromS, toS) => move(toS - fromS, toS);
  const [memory, utilization] = [chart(zoom), chart(zoom)];
  const [controls, caption] = [html("div", { class: "controls" }), html("p", { class: "note" })];
  const endS = () => untilS ?? nowS();

  function setSpan(nextSpanS, nextUntilS) {
    spanS = Math.round(Math.min(MAX_SPAN_S, Math.max(MIN_SPAN_S, nextSpanS || HOUR_S)));
    untilS = nextUntilS && nextUntilS < nowS() - 1 ? Math.round(Math.max(nextUntilS, nowS() - MAX_SPAN_S)) : null;
    drawn = null;
    const button = ([label, text, , act]) =>
      html("button", { type: "button", "aria-label": label, title: label, onclick: act }, text);
    const presets = choice("Span", SPANS, untilS ? null : spanS, (chosenS) => move(chosenS, null));
    show(controls, presets, html("div", { class: "choice" }, moves.map(button)));
  }

  function move(nextSpanS, nextUntilS) {
    pending = null;
    setSpan(nextSpanS, nextUntilS);
    moved({ span: spanS, until: untilS });
  }

  const moves = [
    ["Earlier", "←", ["ArrowLeft"], () => move(spanS, endS() - spanS / 2)],
    ["Zoom out", "−", ["-"], () => move(2 * spanS, untilS && untilS + spanS / 2)],
    ["Zoom in", "+", ["+", "="], () => spanS > MIN_SPAN_S && move(spanS / 2, untilS && untilS - spanS / 4)],
    ["Later", "→", ["ArrowRight"], () => move(spanS, endS() + spanS / 2)],
  ];
  const onkeydown = (event) => {
    const act = moves.find(([, , keys]) => keys.includes(event.key))?.[3];
    if (!act || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    act();
  };
  for (const { element } of [memory, utilization]) Object.assign(element, { tabIndex: 0, onkeydown });
  utilization.element.classList.add("low");

  async function load(node, gpu, reservedBytes) {
    if (pending) setSpan(Number(pending.span), Number(pending.until));
    pending = null;
    // A long span is expensive to load, and rarely moves by a whole pixel, so reload it less often.
    if (drawn && Math.abs(nowS() - drawn.atS) < Math.min(MAX_RELOAD_S, drawn.stepS / 2)) return;
    const [asked, from, to] = [`${spanS} ${untilS}`, endS() - spanS, endS()];
    const [since, until] = [from, to].map((atS) => new Date(1000 * atS).toISOString());
    const history = await get("history", { node, gpu, since, until, points: 1000 });
    if (asked !== `${spanS} ${untilS}`) return;
    const stepS = history.step_seconds;
    const spanAt = (time, low, high) => ({ from: epochS(time), to: epochS(time) + stepS, low, high });
    const spans = history.points.map((point) => spanAt(point.time, point.min_bytes, point.max_bytes));
    const ratios = history.points
      .filter((point) => point.utilization_ratio != null)
      .map(({ time, utilization_ratio: ratio }) => spanAt(time, ratio, ratio));
    const peak = `Peak ${size(spans.length ? Math.max(...spans.map((span) => span.high)) : null)}`;
    const when = `from ${moment(from)} to ${untilS ? moment(to) : "now"}`;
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
    drawn = { atS: nowS(), stepS };
  }

  setSpan(Number(start.span), Number(start.until));
  const header = html("header", { class: "spread" }, html("h2", {}, title), controls);
  const charts = [memory.element, html("h2", {}, "Utilisation"), utilization.element];
  return { element: html("section", { class: "panel history" }, header, charts, caption), load };
}
