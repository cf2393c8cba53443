// Format numbers for display. An unknown value is a dash, never 0.

export const UNKNOWN = "–";
export const [MIB, GIB, TIB] = [2 ** 20, 2 ** 30, 2 ** 40];
export const [MINUTE_S, HOUR_S, DAY_S] = [60, 3600, 86400];

const known = (format) => (value) => (value == null ? UNKNOWN : format(value));

/** Round the exact binary value, and a tie to the even digit. Python does so too, so the commands show the same. */
function decimals(count) {
  const options = { minimumFractionDigits: count, maximumFractionDigits: count, roundingMode: "halfEven" };
  const { format } = new Intl.NumberFormat("en", options);
  return known((value) => format(value.toFixed(30)));
}

export const whole = decimals(0);
export const tenths = decimals(1);
export const gibibytes = known((bytes) => tenths(bytes / GIB));
export const percent = known((ratio) => `${whole(100 * ratio)}%`);
export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

export const size = known((bytes) => {
  if (bytes >= TIB) return `${tenths(bytes / TIB)} TiB`;
  return bytes >= GIB ? `${tenths(bytes / GIB)} GiB` : `${whole(bytes / MIB)} MiB`;
});

/** Room is rounded down to its last digit, as on the server, so that a request for what is shown fits. */
const roundedDown = (bytes, stepsInUnit, unitBytes) =>
  (Math.floor((bytes * stepsInUnit) / unitBytes) * unitBytes) / stepsInUnit;
export const roomGibibytes = known((bytes) => gibibytes(roundedDown(bytes, 10, GIB)));
export const room = known((bytes) =>
  size(bytes < GIB ? roundedDown(bytes, 1, MIB) : roundedDown(bytes, 10, bytes < TIB ? GIB : TIB)),
);

export const duration = known((seconds) => {
  if (seconds < 90) return `${whole(Math.max(0, seconds))} s`;
  if (seconds < 90 * MINUTE_S) return `${whole(seconds / MINUTE_S)} min`;
  return seconds < 2 * DAY_S ? `${tenths(seconds / HOUR_S)} h` : `${tenths(seconds / DAY_S)} days`;
});

export const epochS = (rfc3339) => Date.parse(rfc3339) / 1000;

const timeFormat = (options) => {
  const format = new Intl.DateTimeFormat("en-GB", { hourCycle: "h23", ...options });
  return (atS) => format.format(1000 * atS);
};
const [DATE, TIME] = [
  { day: "numeric", month: "short" },
  { hour: "2-digit", minute: "2-digit" },
];

export const clockSecond = timeFormat({ ...TIME, second: "2-digit" });
export const clockMinute = timeFormat(TIME);
export const day = timeFormat(DATE);
export const month = timeFormat({ month: "short", year: "numeric" });
export const dayAndMinute = timeFormat({ ...DATE, year: "numeric", ...TIME });
export const moment = timeFormat({ ...DATE, year: "numeric", ...TIME, second: "2-digit" });

export const model = (name) => (name ?? "unknown model").replace(/^NVIDIA /, "").replace(/^GeForce /, "");
export const userName = (user) => user ?? "unknown user";
/** For anything that has `user` and may have `user_is_uncertain`. */
export const ownerName = ({ user, user_is_uncertain: isUncertain }) => `${userName(user)}${isUncertain ? "?" : ""}`;

/** The sum of what is known, or null if nothing is. */
export function total(items, read) {
  let sum = null;
  for (const item of items) {
    const value = read(item);
    if (value != null) sum += value;
  }
  return sum;
}

/** The server sends hours with four decimals. Rounding to those removes the error of the sum, as the command does. */
export function totalHours(items, read) {
  const sum = total(items, read);
  return sum && Number(sum.toFixed(4));
}
