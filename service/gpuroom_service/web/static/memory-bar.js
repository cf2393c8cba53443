// One GPU's memory as a bar: a piece for each user, then its recent peak and its claims.

import { html } from "./dom.js";
import { ownerName, size, total, userName } from "./format.js";

const COLOURS = 8;
const colourOf = new Map();

/** The colour is derived from the name, so screens mostly agree. Users share one only after all colours are used. */
export function userColour(user) {
  if (user == null) return "var(--unlisted)";
  if (!colourOf.has(user)) {
    let colour = [...user].reduce((hash, char) => (hash * 31 + char.codePointAt(0)) % 65521, 0) % COLOURS;
    const taken = colourOf.size < COLOURS ? [...colourOf.values()] : [];
    while (taken.includes(colour)) colour = (colour + 1) % COLOURS;
    colourOf.set(user, colour);
  }
  return `var(--user-${colourOf.get(user)})`;
}

export const swatch = (user) => html("i", { class: "swatch", style: `background: ${userColour(user)}` });

/**
 * `holders` are {user, used_bytes, claimed_bytes}. With `onlyUser`, the others' pieces are faint.
 * `jobs` are the Slurm jobs or pods that have a GPU whose processes are unknown, as with an exporter.
 */
export function memoryBar(gpu, holders, { onlyUser, jobs = [] }) {
  if (gpu.used_bytes == null || !gpu.total_bytes) return html("span", { class: "bar unknown" }, "no reading");
  const usableBytes = gpu.total_bytes - (gpu.reserved_bytes ?? 0);
  const listedBytes = total(holders, (holder) => holder.used_bytes) ?? 0;
  // The process list is read less often than the GPU's total, so its sum can briefly be larger than the total.
  const scale = Math.min(1, gpu.used_bytes / (listedBytes || 1));
  let leftBytes = usableBytes;

  function piece(kind, bytes, title, { user, text } = {}) {
    const shownBytes = Math.min(bytes, leftBytes);
    if (!(shownBytes > usableBytes / 500)) return null;
    leftBytes -= shownBytes;
    const style = `width: ${((100 * shownBytes) / usableBytes).toFixed(1)}%; --colour: ${userColour(user)}`;
    const faint = onlyUser && user !== onlyUser && "faint";
    return html("span", { class: [kind, faint], style, title }, text && html("span", {}, text));
  }

  function held(holder) {
    const [bytes, text] = [holder.used_bytes, ownerName(holder)];
    return piece("held", bytes * scale, `${text} holds ${size(bytes)}`, { user: holder.user, text });
  }

  const claimed = ({ user, claimed_bytes: bytes }) =>
    piece("claimed", bytes, `${size(bytes)} more is claimed by ${userName(user)}`, { user, text: userName(user) });

  function rest(bytes) {
    const names = jobs.join(", ");
    if (gpu.partitioned) return piece("held", bytes, `Its MIG instances hold ${size(bytes)}`);
    if (names)
      return piece("held", bytes, `${size(bytes)} is in use, and the GPU is given to ${names}`, { text: names });
    return piece("held", bytes, `No listed process explains ${size(bytes)}`, { text: "unlisted" });
  }

  return html(
    "span",
    { class: "bar" },
    holders.map(held),
    rest(gpu.used_bytes - listedBytes),
    piece("peak", gpu.peak_bytes - gpu.used_bytes, `The last minute's peak is ${size(gpu.peak_bytes)}`),
    holders.map(claimed),
  );
}

export function barLegend() {
  const entry = (kind, text) => html("li", {}, html("i", { class: ["swatch", kind] }), text);
  const entries = [entry("peak", "peak of the last minute"), entry("claimed", "claimed")];
  return html("ul", { class: "legend" }, entries, entry("held", "no known user"));
}
