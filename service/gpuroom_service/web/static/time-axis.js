// Tick marks at round times. Each exported function returns a `ticks` function for `chart`.

import { DAY_S, HOUR_S, MINUTE_S, clockMinute, clockSecond, day, month } from "./format.js";

const STEPS_S = [
  ...[1, 2, 5, 10, 15, 30],
  ...[1, 2, 5, 10, 15, 30].map((count) => count * MINUTE_S),
  ...[1, 2, 3, 6, 12].map((count) => count * HOUR_S),
  ...[1, 2, 7, 14].map((count) => count * DAY_S),
];

function multiples(from, to, step) {
  const first = Math.ceil(from / step);
  return Array.from({ length: Math.max(0, Math.floor(to / step) - first + 1) }, (_, count) => (first + count) * step);
}

/** In the browser's time zone. */
export const calendarTicks = (fromS, toS) => (count) => {
  const stepS = STEPS_S.find((each) => (toS - fromS) / each <= count);
  if (!stepS) return monthTicks(fromS, toS, Math.ceil((toS - fromS) / (30 * DAY_S) / count));
  const offsetS = (atS) => -MINUTE_S * new Date(1000 * atS).getTimezoneOffset();
  return multiples(fromS + offsetS(fromS), toS + offsetS(toS), stepS).map((localS) => {
    const atS = localS - offsetS(localS - offsetS(fromS));
    return [atS, (localS % DAY_S === 0 ? day : stepS < MINUTE_S ? clockSecond : clockMinute)(atS)];
  });
};

function monthTicks(fromS, toS, stepMonths) {
  const [start, ticks] = [new Date(1000 * fromS), []];
  for (let months = 1; ; months += stepMonths) {
    const atS = new Date(start.getFullYear(), start.getMonth() + months) / 1000;
    if (atS > toS) return ticks;
    ticks.push([atS, month(atS)]);
  }
}

/** For times from `-spanS` up to 0, which is labelled `zeroText`. */
export const countdownTicks = (spanS, zeroText) => (count) => {
  const stepS = STEPS_S.find((each) => spanS / each <= count) ?? Math.ceil(spanS / count / DAY_S) * DAY_S;
  const [unitS, unit] = [
    [DAY_S, "d"],
    [HOUR_S, "h"],
    [MINUTE_S, "min"],
    [1, "s"],
  ].find(([each]) => stepS >= each);
  return multiples(-spanS, 0, stepS).map((atS) => [atS, atS ? `−${-atS / unitS} ${unit}` : zeroText]);
};
