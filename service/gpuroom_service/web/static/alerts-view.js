// The firing alerts or those of a past span, the recipients that fail, and the silences.

import { complaint, once } from "./actions.js";
import { changeSettings, countSetting, settings } from "./address.js";
import { pastAlertCard } from "./alert-history.js";
import { HARDWARE_KINDS, alertCard } from "./alert-list.js";
import { failurePanel } from "./delivery.js";
import { html, show } from "./dom.js";
import { dayAndMinute, epochS } from "./format.js";
import { call, get, session } from "./server.js";
import { silencePanel } from "./silences.js";
import { choice, note, pager, panel, searchField } from "./widgets.js";

const PAGE_ROWS = 50;
const SPANS = [
  ["", "Firing"],
  ["1d", "Day"],
  ["7d", "Week"],
  ["30d", "30 days"],
];

const chosenSpan = () => (SPANS.some(([span]) => span === settings().since) ? settings().since : "");

export function alertsView(_, refresh) {
  const [spans, failures, list] = [html("div"), html("div"), html("div", { class: "stack" })];
  const [user, node] = [searchField("user", "User", { from: null }), searchField("node", "Node", { from: null })];
  const [errorText, silences] = [complaint(), silencePanel(refresh)];

  function draw() {
    show(
      spans,
      choice("Span", SPANS, chosenSpan(), (since) => changeSettings({ since, from: null })),
    );
    show(list, panel(null, note("Asking the server…")));
    silences.element.hidden = Boolean(chosenSpan());
  }

  async function load() {
    const query = { user: settings().user, node: settings().node, offset: countSetting("from"), limit: PAGE_ROWS };
    const [delivery, shown] = await Promise.all([get("alerts/delivery"), chosenSpan() ? past(query) : firing(query)]);
    show(failures, failurePanel(delivery));
    show(list, shown);
  }

  async function firing(query) {
    const [{ alerts, next_offset: next }, viewer] = await Promise.all([
      get("alerts", query),
      get("viewer"),
      silences.load(),
    ]);
    const card = (alert) => alertCard(alert, controls(alert, viewer.users));
    const isSent = (alert) => alert.severity !== "info" && !alert.silenced;
    const [sent, quiet] = [alerts.filter(isSent), alerts.filter((alert) => !isSent(alert))];
    const scope = query.user || query.node ? " for this search, which needs whole names" : "";
    const nothing = html(
      "p",
      { class: "good" },
      `${alerts.length ? "Nothing needs attention" : "No alert is firing"}${scope}.`,
    );
    return [
      (sent.length > 0 || !query.offset) && panel(null, sent.length ? sent.map(card) : nothing),
      quiet.length > 0 && panel("Silenced, or only for information", quiet.map(card)),
      pager("from", PAGE_ROWS, next),
      sent.length > 0 && !viewer.users.length && session.role !== "admin" && signInHint(),
    ];
  }

  function controls(alert, ownNames) {
    const button = (text, onclick) => html("button", { type: "button", "data-key": text, onclick }, text);
    const snoozeBy = (method, body) =>
      once(() => call(method, `alerts/${encodeURIComponent(alert.id)}/snooze`, body).finally(refresh), errorText);
    const isOwn = !HARDWARE_KINDS.includes(alert.kind) && ownNames.some((name) => alert.users.includes(name));
    return [
      ownNames.some((name) => alert.snoozed_by.includes(name))
        ? button("End snooze", snoozeBy("DELETE"))
        : isOwn && !alert.silenced && button("Snooze for 2 h", snoozeBy("POST", { duration: "2h" })),
      session.role === "admin" && !alert.silenced && button("Silence…", () => silences.fillFrom(alert)),
    ];
  }

  const header = html(
    "header",
    { class: "spread" },
    html("h1", {}, "Alerts"),
    html("div", { class: "controls" }, user, node, spans),
  );
  const parts = [header, failures, errorText.element, list, silences.element];
  return { title: "Alerts", element: html("div", { class: "page stack" }, parts), load, draw };
}

const signInHint = () =>
  note(
    html("a", { href: "#/sign-in?for=alerts" }, "Sign in"),
    " with a token that has your user name, to snooze your own alerts.",
  );

async function past(query) {
  const { alerts, since, until, next_offset: next } = await get("alerts/history", { ...query, since: chosenSpan() });
  return [
    html("p", { class: "note dates" }, `From ${dayAndMinute(epochS(since))} to ${dayAndMinute(epochS(until))}`),
    panel(null, alerts.length ? alerts.map(pastAlertCard) : note("No alert fired in this span.")),
    pager("from", PAGE_ROWS, next),
  ];
}
