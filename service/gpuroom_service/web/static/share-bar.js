// What was held, as a bar that is split into its used part and its idle part.

import { html } from "./dom.js";

const PARTS = [
  ["own", "used"],
  ["idle", "idle"],
  ["behind", "the driver did not say"],
];

/** `most` is the amount that fills the whole width. */
export function shareBar({ held, used, idle }, most) {
  const piece = (kind, amount) =>
    amount > 0 && html("span", { class: kind, style: `width: ${(100 * amount) / most}%` });
  return html("div", {}, piece("own", used), piece("idle", idle), piece("behind", held - used - idle));
}

export function shareLegend() {
  const entry = ([kind, text]) => html("li", {}, html("i", { class: ["swatch", kind] }), text);
  return html("ul", { class: "legend wide-only" }, PARTS.map(entry));
}
