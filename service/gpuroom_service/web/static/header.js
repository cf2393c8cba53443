// The header and the lines below it: how old the view is, what went wrong, and who is signed in.

import { show } from "./dom.js";
import { clockSecond, duration } from "./format.js";
import { session } from "./server.js";
import { prose } from "./widgets.js";

const STALE_MS = 10_000;
const byId = (id) => document.getElementById(id);

export function markTab(tab) {
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.dataset.view === tab ? "page" : null;
}

/** `outage` says why the view is old, and `refusal` why there is no view. `answered` is when it was last loaded. */
export function drawHeader({ answered, outage, refusal, locked }) {
  const ageMs = answered ? Date.now() - answered.ms : 0;
  const cause = outage ?? (ageMs > STALE_MS ? "The server has not answered yet." : null);
  const shown = answered ? ` What you see is from ${clockSecond(answered.atS)}.` : "";
  document.body.classList.toggle("stale", Boolean(cause));
  byId("outage").hidden = !cause;
  show(byId("outage"), cause && prose(`${cause}${shown} Trying again.`));
  byId("refusal").hidden = !refusal;
  show(byId("refusal"), refusal && prose(refusal));
  byId("simulated").hidden = !session.simulated;
  if (answered) show(byId("pulse"), cause ? `${duration(ageMs / 1000)} old` : `Live ${clockSecond(answered.atS)}`);
  byId("pulse").hidden = locked;
  show(byId("account"), { admin: "Admin", user: "Signed in" }[session.role] ?? "Sign in");
  byId("sign-out").hidden = !session.role;
}
