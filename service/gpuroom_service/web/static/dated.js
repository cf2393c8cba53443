// Words that tie a figure to its time. Only what the last refresh has brought may stand without them.
// Each function takes a time as the server sends it.

import { clockMinute, clockSecond, day, duration, epochS } from "./format.js";
import { nowS } from "./server.js";

/** "6 min". */
export const age = (time) => duration(nowS() - epochS(time));

/** "14:02:11" for today, and "3 Jan 14:02" for another day. */
export function clock(time) {
  const atS = epochS(time);
  const isToday = new Date(1000 * atS).toDateString() === new Date(1000 * nowS()).toDateString();
  return isToday ? clockSecond(atS) : `${day(atS)} ${clockMinute(atS)}`;
}

/** "14:02:11, 6 min ago". */
export const clockAndAge = (time) => `${clock(time)}, ${age(time)} ago`;
