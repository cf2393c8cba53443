// Sign in with a token, or out.

import { html, show } from "./dom.js";
import { call, keepToken, session } from "./server.js";
import { commandBox, field, note, panel } from "./widgets.js";

const REASONS = new Map([
  ["needed", "This server needs a token."],
  ["lapsed", "Your token is no longer valid."],
]);
const COMPLAINTS = {
  401: "This token is wrong or revoked.",
  403: "This is an agent's token. Use a user's or an admin's.",
};

export function signInView({ because }, refresh) {
  const token = html("input", { type: "password", required: true, autocomplete: "current-password" });
  const [lasting, complaint] = [html("input", { type: "checkbox" }), html("p", { class: "complaint", role: "alert" })];
  const standing = html("div");

  async function signIn(event) {
    event.preventDefault();
    const secret = token.value.trim();
    if (!/^[ -~]+$/.test(secret)) return show(complaint, "This holds characters that no token has. Copy it again.");
    try {
      await call("GET", "server", undefined, secret);
    } catch (error) {
      return show(complaint, COMPLAINTS[error.status] ?? error.message);
    }
    keepToken(secret, lasting.checked);
    if (location.hash.startsWith("#/sign-in"))
      location.replace(location.hash.includes("for=alerts") ? "#/alerts" : "#/");
    else refresh();
  }

  function signOut() {
    keepToken(null);
    location.replace("#/");
  }

  function load() {
    if (!session.role) return show(standing, note(REASONS.get(because) ?? "An admin's token lets you silence alerts."));
    const button = html("button", { type: "button", onclick: signOut }, "Sign out");
    show(standing, html("div", { class: "spread" }, note(`You are signed in with the role ${session.role}.`), button));
  }

  const form = html(
    "form",
    { class: "stack", onsubmit: signIn },
    field("Token", token),
    html("label", { class: "check" }, lasting, "Stay signed in on this device"),
    complaint,
    html("button", { class: "primary" }, "Sign in"),
  );
  const help = [note("An admin makes one on the server:"), commandBox("gpuroom token create NAME --role user")];
  const element = html("div", { class: "narrow" }, panel(null, html("h1", {}, "Sign in"), standing, form, help));
  return { title: "Sign in", element, load };
}
