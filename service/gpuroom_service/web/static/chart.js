// A value over time. Each span is drawn from its lowest to its highest value, so no peak is lost; a gap stays blank.

import { html, show, svg } from "./dom.js";
import { GIB, MIB, percent, size } from "./format.js";

const MARGIN = { left: 56, right: 12, top: 20, bottom: 24 };
const [MIN_SPAN_PX, MIN_DRAG_PX, TICK_PX] = [1.5, 6, 96];

// A scale has the lowest top of its axis, the step between two grid lines, and the words for a line and for a value.
const BYTES = {
  minTop: 64 * MIB,
  step: (topBytes) => 2 ** Math.ceil(Math.log2(topBytes / 5)),
  level: (bytes, stepBytes) => (!bytes ? "0" : stepBytes >= GIB ? `${bytes / GIB} GiB` : `${bytes / MIB} MiB`),
  format: size,
};
export const RATIO = { minTop: 1, step: () => 0.5, level: percent, format: percent };

/**
 * `draw` takes {label, from, to, scale, limitBytes, series, ticks, describe}:
 * - `scale` is `RATIO`, or is left out for bytes;
 * - `series` are {kind, name, spans}, back to front, and a span is {from, to, low, high};
 * - `ticks(count)` gives up to about `count` pairs of [time, text], and `describe(time)` formats a time.
 * With `zoom`, dragging across the chart calls it with the two times.
 */
export function chart(zoom) {
  const [picture, tip] = [svg("svg", { role: "img" }), html("div", { class: "tip", hidden: true })];
  const cursor = html("div", { class: "cursor", hidden: true });
  const element = html("div", { class: ["chart", zoom && "zoomable"] }, picture, cursor, tip);
  let [plot, dragFromPx, pointedPx] = [null, null, null];

  const innerPx = () => element.clientWidth - MARGIN.left - MARGIN.right;
  const timeAt = (px) => plot.from + ((px - MARGIN.left) / innerPx()) * (plot.to - plot.from);
  const pointerPx = (event) =>
    Math.min(MARGIN.left + innerPx(), Math.max(MARGIN.left, event.clientX - element.getBoundingClientRect().left));

  function redraw() {
    if (!plot || innerPx() <= 0) return;
    picture.ariaLabel = plot.label;
    show(picture, marks(plot, element.clientWidth, element.clientHeight));
    point(pointedPx); // The chart may have moved under a pointer that stands still.
  }

  /** Show the readings at this place, or none if it is null. */
  function point(px) {
    pointedPx = px;
    cursor.hidden = tip.hidden = !plot || px == null;
    if (tip.hidden) return;
    const readings = plot.series.map(({ name, spans }) =>
      html("div", {}, `${name}: `, reading(plot.scale, spans, timeAt(px - 1), timeAt(px + 1))),
    );
    show(tip, html("small", {}, plot.describe(timeAt(px))), readings);
    cursor.style.cssText = `left: ${Math.min(px, dragFromPx ?? px)}px; width: ${Math.abs(px - (dragFromPx ?? px))}px`;
    tip.style.left = `${Math.max(0, px > element.clientWidth / 2 ? px - tip.offsetWidth - 10 : px + 10)}px`;
  }

  element.onpointermove = (event) => point(pointerPx(event));
  element.onpointerdown = (event) => {
    if (zoom && plot && event.button === 0) {
      dragFromPx = pointerPx(event);
      element.setPointerCapture(event.pointerId);
    }
    point(pointerPx(event));
  };
  element.onpointerup = (event) => {
    const ends = [dragFromPx ?? pointerPx(event), pointerPx(event)].sort((a, b) => a - b);
    dragFromPx = null;
    if (ends[1] - ends[0] < MIN_DRAG_PX) return;
    point(null);
    zoom(...ends.map(timeAt));
  };
  element.onpointercancel = () => {
    dragFromPx = null;
    point(null);
  };
  // A finger leaves as soon as it is lifted, so the reading of a tap stays until the next tap or scroll on the chart.
  element.onpointerleave = (event) => event.pointerType !== "touch" && element.onpointercancel();
  new ResizeObserver(redraw).observe(element);
  return { element, draw: (next) => ((plot = { scale: BYTES, ...next }), redraw()) };
}

function reading({ format }, spans, from, to) {
  const near = spans.filter((span) => span.to >= from && span.from <= to);
  if (!near.length) return "no reading";
  const [low, high] = [
    format(Math.min(...near.map((span) => span.low))),
    format(Math.max(...near.map((span) => span.high))),
  ];
  return html("strong", {}, low === high ? high : `${low} to ${high}`);
}

function marks({ from, to, scale, limitBytes, series, ticks }, width, height) {
  const [right, bottom] = [width - MARGIN.right, height - MARGIN.bottom];
  const topValue = series
    .flatMap(({ spans }) => spans)
    .reduce((most, span) => Math.max(most, span.high), limitBytes || scale.minTop);
  const x = (time) => MARGIN.left + Math.min(1, Math.max(0, (time - from) / (to - from))) * (right - MARGIN.left);
  const y = (value) => bottom - (value / topValue) * (bottom - MARGIN.top);
  const rule = (value, kind) => svg("line", { class: kind, x1: MARGIN.left, x2: right, y1: y(value), y2: y(value) });
  const text = (words, left, top, anchor) => svg("text", { x: left, y: top, "text-anchor": anchor }, words);
  const step = scale.step(topValue);
  const levels = Array.from({ length: Math.floor(topValue / step) + 1 }, (_, count) => count * step);
  const level = (value) => scale.level(value, step);
  const tick = ([time, words]) => [
    svg("line", { class: "grid", x1: x(time), x2: x(time), y1: bottom, y2: bottom + 5 }),
    text(words, x(time), height - 4, x(time) > right - 20 ? "end" : "middle"),
  ];
  const visible = series.map(({ kind, spans }) => [kind, spans.filter((span) => span.to > from && span.from < to)]);
  const blank = visible.every(([, spans]) => !spans.length);
  return [
    svg(
      "g",
      {},
      levels.map((value) => [rule(value, "grid"), text(level(value), MARGIN.left - 8, y(value) + 4, "end")]),
    ),
    svg("g", {}, ticks(Math.max(2, (right - MARGIN.left) / TICK_PX)).map(tick)),
    visible.map(([kind, spans]) => svg("g", { class: ["series", kind] }, shapes(spans, x, y))),
    limitBytes > 0 &&
      svg("g", {}, rule(limitBytes, "limit"), text(`full at ${size(limitBytes)}`, right, y(limitBytes) - 6, "end")),
    blank && text("No readings in this span", (MARGIN.left + right) / 2, height / 2, "middle"),
  ];
}

function shapes(spans, x, y) {
  const runs = [];
  spans.forEach((span, position) => {
    if (position === 0 || span.from > spans[position - 1].to) runs.push([]);
    runs.at(-1).push(span);
  });
  const edge = (run, read) =>
    run.flatMap((span) => {
      const [left, height] = [x(span.from), y(read(span)).toFixed(1)];
      const right = span === run.at(-1) ? Math.max(x(span.to), x(run[0].from) + MIN_SPAN_PX) : x(span.to);
      return [`${left.toFixed(1)},${height}`, `${right.toFixed(1)},${height}`];
    });
  const [zero, low, high] = [() => 0, (span) => span.low, (span) => span.high];
  const area = (upper, lower) =>
    runs.map((run) => `M${[...edge(run, upper), ...edge(run, lower).reverse()].join(" ")}Z`).join("");
  return [
    svg("path", { class: "floor", d: area(low, zero) }),
    svg("path", { class: "swing", d: area(high, low) }),
    svg("path", { class: "crest", d: runs.map((run) => `M${edge(run, high).join(" ")}`).join("") }),
  ];
}
