// The firing alerts, and the silences.

import { KINDS, alertCard } from "./alert-list.js";
import { html, show } from "./dom.js";
import { duration, epochS } from "./format.js";
import { call, get, nowS, session } from "./server.js";
import { field, note, panel, prose, table } from "./widgets.js";

const MAX_ALERTS = 200;

export function alertsView(query, refresh) {
  const [firing, listed, hint] = [html("div", { class: "stack" }), html("div"), html("div")];
  const errorText = html("p", { class: "complaint", role: "alert" });

  async function change(method, route, body) {
    try {
      await call(method, route, body);
      show(errorText);
      return true;
    } catch (error) {
      show(errorText, prose(error.message));
      return false;
    } finally {
      refresh();
    }
  }

  const form = silenceForm((silence) => change("POST", "silences", silence));

  async function load() {
    const [{ alerts, next_offset: more }, { silences }] = await Promise.all([
      get("alerts", { limit: MAX_ALERTS }),
      get("silences"),
    ]);
    const admin = session.role === "admin";
    const button = (text, onclick) => admin && html("button", { type: "button", onclick }, text);
    const card = (alert) => alertCard(alert, !alert.silenced && button("Silence…", () => form.fillFrom(alert)));
    const [sent, quiet] = [true, false].map((important) =>
      alerts.filter((alert) => important === (alert.severity !== "info" && !alert.silenced)),
    );
    show(
      firing,
      panel(
        null,
        sent.length
          ? sent.map(card)
          : html("p", { class: "good" }, alerts.length ? "Nothing needs attention." : "No alert is firing."),
      ),
      quiet.length > 0 && panel("Listed, but not sent", quiet.map(card)),
      more != null && note(prose(`These are the ${MAX_ALERTS} most severe. \`gpuroom alerts\` lists them all.`)),
    );
    const columns = [
      ["Matches", scope, "wrapped"],
      ["Comment", (silence) => silence.comment, "wrapped"],
      ["By", (silence) => silence.created_by, "wide-only"],
      ["Ends in", (silence) => duration(epochS(silence.expires_at) - nowS()), "number"],
      [
        "",
        (silence) => button("Remove", () => change("DELETE", `silences/${encodeURIComponent(silence.id)}`)),
        "number",
      ],
    ];
    show(
      listed,
      silences.length ? table(columns, silences) : note("None. A silenced alert is still listed, but not sent."),
    );
    show(
      hint,
      !admin && note(html("a", { href: "#/sign-in?for=alerts" }, "Sign in as an admin"), " to add or remove one."),
    );
    form.element.hidden = !admin;
  }

  const parts = [html("h1", {}, "Alerts"), firing, panel("Silences", listed, hint, form.element, errorText)];
  return { title: "Alerts", element: html("div", { class: "page stack" }, parts), load };
}

function scope({ kind, node, gpu, user }) {
  const parts = [
    kind && (KINDS[kind] ?? kind),
    node && `node ${node}`,
    gpu != null && `GPU ${gpu}`,
    user && `user ${user}`,
  ];
  return parts.filter(Boolean).join(", ") || "Every alert";
}

function silenceForm(create) {
  const input = (attributes) => html("input", { maxlength: 253, placeholder: "any", ...attributes });
  const kinds = [["", "any"], ...Object.entries(KINDS)].map(([value, text]) => html("option", { value }, text));
  const [kind, node, gpu, user] = [html("select", {}, kinds), input(), input({ type: "number", min: 0 }), input()];
  const [length, comment] = [input({ value: "2h", required: true, placeholder: "2h" }), input({ placeholder: "why" })];

  async function submit(event) {
    event.preventDefault();
    const matches = {
      kind: kind.value || null,
      node: node.value || null,
      gpu: gpu.value ? gpu.valueAsNumber : null,
      user: user.value || null,
    };
    if (Object.values(matches).every((value) => value == null) && !confirm("Silence every alert in the cluster?"))
      return;
    if (await create({ ...matches, duration: length.value, comment: comment.value })) element.reset();
  }

  function fillFrom(alert) {
    // The server reads the node name as a pattern, so escape its wildcard characters.
    [kind.value, node.value, gpu.value, user.value] = [
      alert.kind,
      alert.node.replace(/[*?[]/g, "[$&]"),
      alert.gpu ?? "",
      "",
    ];
    comment.focus();
  }

  const fields = Object.entries({ Kind: kind, Node: node, GPU: gpu, User: user, Duration: length, Comment: comment });
  const controls = [
    fields.map(([label, control]) => field(label, control)),
    html("button", { class: "primary" }, "Add silence"),
  ];
  const element = html("form", { class: "silence-form", hidden: true, onsubmit: submit }, controls);
  return { element, fillFrom };
}
