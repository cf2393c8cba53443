// The charts of a post-mortem, whose time axes count down to the end of a recording.

import { gpuAddress } from "./address.js";
import { chart } from "./chart.js";
import { html } from "./dom.js";
import { MINUTE_S, duration, epochS, size, tenths, total } from "./format.js";
import { countdownTicks } from "./time-axis.js";
import { note, panel } from "./widgets.js";

// What time 0 is: its text on the axis, and in a sentence.
const END = ["end", "the end"];
const LAST_SEEN = ["last seen", "it was last seen"];
const OOM = ["OOM", "the OOM"];
const LAST_SAMPLE = ["last sample", "the last sample"];

const OWN = { kind: "own", name: "This job" };
const WHOLE_GPU = { kind: "behind", name: "The whole GPU" };
const ALLOCATED = { kind: "allocated", name: "Allocated to tensors" };
const RESERVED = { kind: "reserved", name: "Reserved (tensors and cache)" };

const MIN_SPAN_S = 2;
// The ages of a gap are rounded to tenths of a second, and those of a curve to hundredths.
const GAP_ROUNDING_S = 0.06;

const usableBytes = (device) => device.total_bytes && device.total_bytes - (device.reserved_bytes ?? 0);
const lengthS = (curve) => curve[0]?.[0] ?? 0;

/** The memory of the job and of its GPU, as the driver saw them. */
export function recordingPanels(process, { device, recording }) {
  const { gaps = [], unobserved_s: unobservedS } = recording;
  const frame = { zero: unobservedS ? LAST_SEEN : END, limitBytes: usableBytes(device), gaps };
  const recordedS = lengthS(recording.life);
  const historyAddress = gpuAddress(process.node, process.uuid ?? process.gpu, {
    span: Math.round(1.2 * recordedS + 10 * MINUTE_S),
    until: Math.round(epochS(process.ended_at) + 5 * MINUTE_S),
  });
  const [life, lastMinute] = unobservedS
    ? ["Its life, until it was last seen", "The minute before it was last seen"]
    : ["Its life, as the driver saw it", "Its last minute, as the driver saw it"];
  const lastCurves = [
    [WHOLE_GPU, recording.gpu_last_minute],
    [OWN, recording.last_minute],
  ];
  return html(
    "div",
    { class: "halves" },
    recordedS > MINUTE_S &&
      panel(life, countdownChart(life, recordedS, [[OWN, recording.life]], frame), gapsNote(gaps, recordedS)),
    panel(
      lastMinute,
      countdownChart(lastMinute, MINUTE_S, lastCurves, frame),
      legend(OWN, WHOLE_GPU),
      gapsNote(gaps, MINUTE_S),
      unobservedS > 0 && note(`It ended at some time in the next ${duration(unobservedS)}, which have no readings.`),
      note(html("a", { href: historyAddress }, "The GPU's history at that time")),
    ),
  );
}

/** The memory of PyTorch's allocator, as the probe saw it. */
export function allocatorPanel({ allocator, facts, process, ending }) {
  // In a job with several processes, the curves can be those of another process on another GPU.
  const limitBytes = allocator.gpu_label === process.gpu_label ? usableBytes(ending.device) : null;
  const frame = { zero: facts?.oom ? OOM : LAST_SAMPLE, limitBytes, gaps: [] };
  const [recordedS, recentS] = [lengthS(allocator.life.allocated), lengthS(allocator.last_minute.allocated)];
  const isLong = recordedS > Math.max(MINUTE_S, recentS + 1);

  function plot(title, spanS, { allocated, reserved }) {
    const curves = [
      [RESERVED, reserved],
      [ALLOCATED, allocated],
    ];
    const element = countdownChart(`Inside PyTorch: ${title.toLowerCase()}`, spanS, curves, frame);
    return html("div", {}, isLong && html("h3", {}, title), element);
  }

  // The last minute has more detail, so it is preferred where it covers the whole life.
  const shortLife = recentS > recordedS - 1 ? allocator.last_minute : allocator.life;
  const plots = isLong
    ? [plot("Its life", recordedS, allocator.life), plot("Its last minute", MINUTE_S, allocator.last_minute)]
    : plot("Its life", Math.max(MIN_SPAN_S, recordedS), shortLife);
  return html(
    "section",
    { class: "panel allocator" },
    html("h2", {}, "Inside PyTorch"),
    html("div", { class: "halves" }, plots),
    legend(ALLOCATED, RESERVED),
    note(`PID ${allocator.pid} on GPU ${allocator.gpu_label}. Its tensors peaked at ${size(allocator.peak_bytes)}.`),
  );
}

/** `curves` are [{kind, name}, curve], back to front. */
function countdownChart(label, spanS, curves, { zero: [zeroTick, zeroWords], limitBytes, gaps }) {
  const { element, draw } = chart();
  const describe = (atS) => `${atS > -90 ? `${tenths(Math.max(0, -atS))} s` : duration(-atS)} before ${zeroWords}`;
  const series = curves.map(([line, curve]) => ({
    ...line,
    spans: gaps.reduce(withoutGap, spansOf(curve, spanS / 400)),
  }));
  // Extend the axis a little past the end, so that a spike in the last moment is visible.
  draw({ label, from: -spanS, to: spanS / 100, limitBytes, series, ticks: countdownTicks(spanS, zeroTick), describe });
  return element;
}

/** Each point of a curve lasts until the next. The last point gets its own width, because it often shows the cause. */
function spansOf(curve, lastS) {
  return curve.map(([agoS, low, high], position) => {
    const next = curve[position + 1];
    return { from: -agoS, to: next ? -next[0] : lastS, low, high };
  });
}

/** The gap is moved a little later, so that the last reading before it stays, and does not reappear after it. */
function withoutGap(spans, [startAgoS, stopAgoS]) {
  const [startS, stopS] = [GAP_ROUNDING_S - startAgoS, GAP_ROUNDING_S - stopAgoS];
  return spans.flatMap((span) => [
    ...(span.from < startS ? [{ ...span, to: Math.min(span.to, startS) }] : []),
    ...(span.to > stopS ? [{ ...span, from: Math.max(span.from, stopS) }] : []),
  ]);
}

function gapsNote(gaps, spanS) {
  const blankS = total(gaps, ([startAgoS, stopAgoS]) => Math.max(0, Math.min(spanS, startAgoS) - stopAgoS));
  return blankS > 0 && note(`There are no readings for ${duration(blankS)} of this time.`);
}

const legend = (...lines) =>
  html(
    "ul",
    { class: "legend" },
    lines.map(({ kind, name }) => html("li", {}, html("i", { class: ["swatch", kind] }), name)),
  );
