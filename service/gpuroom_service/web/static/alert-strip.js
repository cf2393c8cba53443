// The most urgent alerts, above the cluster. The server has put them in order.

import { alertLine } from "./alert-list.js";
import { html } from "./dom.js";
import { counted } from "./format.js";

const MAX_ALERT_LINES = 3;

export function alertStrip({ alerts, alert_count: count, failing_recipients: failing }) {
  if (!count && !failing) return null;
  const more = count - MAX_ALERT_LINES;
  const failure = `Messages to ${counted(failing, "recipient")} do not arrive.`;
  return html(
    "section",
    { class: "alert-strip panel", "aria-label": "Alerts" },
    alerts.slice(0, MAX_ALERT_LINES).map(alertLine),
    more > 0 && html("a", { class: "more", href: "#/alerts" }, counted(more, "more alert")),
    failing > 0 && html("a", { class: "undelivered", href: "#/alerts" }, failure),
  );
}
