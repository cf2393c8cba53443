// A past alert, with what was sent to whom.

import { alertHeading } from "./alert-list.js";
import { clock } from "./dated.js";
import { recipientName } from "./delivery.js";
import { html } from "./dom.js";
import { counted } from "./format.js";
import { note, pill, prose } from "./widgets.js";

export function pastAlertCard(alert) {
  const isDeath = alert.kind === "job_died";
  const span = `${clock(alert.started_at)}${alert.ended_at && !isDeath ? ` to ${clock(alert.ended_at)}` : ""}`;
  const heading = html(
    "header",
    {},
    alertHeading({ ...alert, severity: alert.highest_severity }),
    html("span", { class: "note" }, `${alert.highest_severity}, ${span}`),
    !alert.ended_at && pill("still firing", alert.severity),
    alert.crash && !isDeath && pill(`verdict: ${alert.crash}`, "critical"),
  );
  const messages = alert.messages.length
    ? html("ul", { class: "bullets note" }, alert.messages.map(messageLine))
    : note("No message was sent.");
  return html(
    "article",
    { class: "alert", "data-key": alert.id },
    heading,
    html("p", {}, prose(alert.summary)),
    messages,
  );
}

function messageLine(message) {
  const reminders = message.count > 1 ? `, and ${counted(message.count - 1, "reminder")}` : "";
  const results = [
    message.first_sent_at && `sent ${clock(message.first_sent_at)}${reminders}`,
    message.result !== "sent" && `${message.result} ${message.last_tried_at ? clock(message.last_tried_at) : ""}`,
  ];
  const text = `${message.status === "resolved" ? "its end" : message.status} to ${recipientName(message)}: ${results.filter(Boolean).join("; ")}`;
  return html("li", { class: message.error && "complaint" }, text, message.error && prose(` (${message.error})`));
}
