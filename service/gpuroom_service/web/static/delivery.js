// The recipients that do not get their messages.

import { clockAndAge } from "./dated.js";
import { html } from "./dom.js";
import { counted } from "./format.js";
import { note, panel, prose, table } from "./widgets.js";

export const recipientName = ({ route, recipient }) =>
  recipient ? `${recipient} on route ${route}` : `route ${route}`;

export function failurePanel({ routes, failures, failure_count: count }) {
  if (!routes.length)
    return note(prose("No alert is sent anywhere, because the server has no route. `--webhook URL` adds one."));
  const columns = [
    ["To", recipientName, "wrapped"],
    ["Error", (failure) => html("span", { class: "complaint" }, prose(failure.error)), "wrapped"],
    ["Since", (failure) => clockAndAge(failure.since)],
    ["Unsent", (failure) => String(failure.unsent), "number"],
  ];
  const more = count > failures.length && note(`${counted(count - failures.length, "more recipient")} fail too.`);
  return count > 0 && panel("Messages that do not arrive", table(columns, failures, recipientName), more);
}
