// The most urgent alerts, above the cluster.

import { alertLine } from "./alert-list.js";
import { html } from "./dom.js";
import { counted } from "./format.js";

const MAX_ALERT_LINES = 3;

export function alertStrip({ alerts, alert_count: count }) {
  if (!count) return null;
  // Among alerts of the same severity, the one with the earliest predicted OOM comes first.
  const soon = (alert) => alert.oom_in_seconds ?? Number.MAX_VALUE;
  const sorted = [...alerts].sort(
    (a, b) => (b.severity === "critical") - (a.severity === "critical") || soon(a) - soon(b),
  );
  const more = count - MAX_ALERT_LINES;
  return html(
    "section",
    { class: "alert-strip panel", "aria-label": "Alerts" },
    sorted.slice(0, MAX_ALERT_LINES).map(alertLine),
    more > 0 && html("a", { class: "more", href: "#/alerts" }, counted(more, "more alert")),
  );
}
