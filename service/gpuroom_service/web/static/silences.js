// The active silences, and the form that adds one. The form shows what it matches before it is sent.

import { complaint, once } from "./actions.js";
import { KINDS, alertLine } from "./alert-list.js";
import { html, show } from "./dom.js";
import { counted, duration, epochS } from "./format.js";
import { Refusal, call, get, nowS, session } from "./server.js";
import { field, note, panel, prose, table } from "./widgets.js";

const MAX_PREVIEWED = 5;

export function silencePanel(refresh) {
  const [listed, removed, hint, errorText] = [html("div"), html("div"), html("div"), complaint()];
  const form = silenceForm(refresh, errorText);
  const action = (text, request) =>
    html("button", { type: "button", onclick: once(() => request().finally(refresh), errorText) }, text);

  async function remove(silence) {
    await call("DELETE", `silences/${encodeURIComponent(silence.id)}`);
    const undo = action("Undo", () => addAgain(silence).then(() => show(removed)));
    show(removed, html("div", { class: "controls", "data-key": silence.id }, `Removed: ${scope(silence)}.`, undo));
  }

  async function load() {
    const admin = session.role === "admin";
    const [{ silences }] = await Promise.all([get("silences", { limit: 10_000 }), admin && form.loadPreview()]);
    const columns = [
      ["Matches", scope, "wrapped"],
      ["Comment", (silence) => silence.comment, "wrapped"],
      ["By", (silence) => silence.created_by, "wide-only"],
      ["Ends in", (silence) => duration(secondsLeft(silence)), "number"],
      ["", (silence) => admin && action("Remove", () => remove(silence)), "number"],
    ];
    show(
      listed,
      silences.length ? table(columns, silences) : note("None. A silenced alert is still listed, but not sent."),
    );
    show(
      hint,
      !admin && note(html("a", { href: "#/sign-in?for=alerts" }, "Sign in as an admin"), " to add or remove one."),
    );
    form.element.hidden = removed.hidden = !admin;
  }

  const element = panel("Silences", listed, removed, hint, form.element, errorText.element);
  return { element, load, fillFrom: form.fillFrom };
}

const secondsLeft = (silence) => Math.max(1, Math.round(epochS(silence.expires_at) - nowS()));

function addAgain(silence) {
  const [{ kind, node, gpu, gpu_label, user, alert_id, comment }, duration] = [silence, `${secondsLeft(silence)}s`];
  return silence.snoozed_severity
    ? call("POST", `alerts/${encodeURIComponent(alert_id)}/snooze`, { duration, user })
    : call("POST", "silences", { duration, kind, node, gpu, gpu_label, user, alert_id, comment });
}

function scope({ kind, node, gpu, gpu_label: label, user, alert_id: alertId }) {
  const parts = [
    kind && (KINDS[kind] ?? kind),
    node && `node ${node}`,
    gpu != null && `GPU ${label ?? gpu}`,
    user && `user ${user}`,
    alertId && "one alert only",
  ];
  return parts.filter(Boolean).join(", ") || "Every alert";
}

function silenceForm(refresh, errorText) {
  const input = (attributes) => html("input", { maxlength: 253, placeholder: "any", ...attributes });
  const kinds = [["", "any"], ...Object.entries(KINDS)].map(([value, text]) => html("option", { value }, text));
  const [kind, node, user] = [html("select", {}, kinds), input(), input()];
  const gpu = input({ pattern: "[0-9]{1,3}(:[0-9]{1,3})?", title: "A card such as 0, or a MIG instance such as 0:1" });
  const [length, comment] = [input({ value: "2h", required: true, placeholder: "2h" }), input({ placeholder: "why" })];
  const preview = html("div", { class: "silence-preview", "aria-live": "polite" });
  let alertId = null; // It is set while the fields are as `fillFrom` has left them.

  const matches = () => ({
    kind: kind.value || null,
    node: node.value || null,
    ...(gpu.value && (/^\d{1,3}$/.test(gpu.value) ? { gpu: Number(gpu.value) } : { gpu_label: gpu.value })),
    user: user.value || null,
    alert_id: alertId,
  });
  const isEmpty = () => Object.values(matches()).every((value) => value == null);

  async function loadPreview() {
    const asked = JSON.stringify(matches());
    const found = isEmpty() ? null : await call("POST", "silences/preview", matches()).then(previewLines, refusalLine);
    if (asked === JSON.stringify(matches())) show(preview, found);
  }

  function change(id) {
    alertId = id;
    show(preview);
    refresh();
  }

  async function submit() {
    if (isEmpty() && !confirm("Silence every alert in the cluster?")) return;
    await call("POST", "silences", { ...matches(), duration: length.value, comment: comment.value });
    element.reset();
    change(null);
  }

  function fillFrom(alert) {
    // The server reads the node name as a pattern, so escape its wildcard characters.
    const escaped = alert.node.replace(/[*?[]/g, "[$&]");
    [kind.value, node.value, gpu.value, user.value] = [alert.kind, escaped, alert.gpu_label ?? "", ""];
    change(alert.id);
    comment.focus();
    element.scrollIntoView({ block: "center" });
  }

  for (const control of [kind, node, gpu, user]) control.oninput = () => change(null);
  const fields = Object.entries({ Kind: kind, Node: node, GPU: gpu, User: user, Duration: length, Comment: comment });
  const controls = [
    fields.map(([label, control]) => field(label, control)),
    preview,
    html("button", { class: "primary" }, "Add silence"),
  ];
  const element = html("form", { class: "silence-form", hidden: true, onsubmit: once(submit, errorText) }, controls);
  return { element, fillFrom, loadPreview };
}

function previewLines({ alerts, count, remarks }) {
  const more = count - MAX_PREVIEWED;
  return [
    note(count ? `It matches ${counted(count, "firing alert")}:` : "It matches no alert that is firing now."),
    alerts.slice(0, MAX_PREVIEWED).map(alertLine),
    more > 0 && note(`And ${more} more.`),
    remarks.map((remark) => note(prose(remark))),
  ];
}

function refusalLine(error) {
  if (!(error instanceof Refusal) || error.status === 401) throw error;
  return html("p", { class: "complaint" }, prose(error.message));
}
