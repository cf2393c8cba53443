// Sign in with a token, or sign out.

import { html, show } from "./dom.js";
import { call, keepToken, session } from "./server.js";
import { commandBox, field, note, panel } from "./widgets.js";

const REASONS = new Map([
  ["needed", "This server needs a token."],
  ["lapsed", "Your token is no longer valid."],
]);
const ERROR_MESSAGES = {
  401: "This token is wrong or revoked.",
  403: "This is an agent's token. Use a user's or an admin's.",
};

export function signInView({ because }, refresh) {
  const token = html("input", { type: "password", required: true, autocomplete: "current-password" });
  const [lasting, errorText] = [html("input", { type: "checkbox" }), html("p", { class: "complaint", role: "alert" })];
  const intro = html("div");

  async function signIn(event) {
    event.preventDefault();
    const secret = token.value.trim();
    if (!/^[ -~]+$/.test(secret)) return show(errorText, "This holds characters that no token has. Copy it again.");
    try {
      await call("GET", "server", undefined, secret);
    } catch (error) {
      return show(errorText, ERROR_MESSAGES[error.status] ?? error.message);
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
    if (!session.role) return show(intro, note(REASONS.get(because) ?? "An admin's token lets you silence alerts."));
    const button = html("button", { type: "button", onclick: signOut }, "Sign out");
    show(intro, html("div", { class: "spread" }, note(`You are signed in with the role ${session.role}.`), button));
  }

  const form = html(
    "form",
    { class: "stack", onsubmit: signIn },
    field("Token", token),
    html("label", { class: "check" }, lasting, "Stay signed in on this device"),
    errorText,
    html("button", { class: "primary" }, "Sign in"),
  );
  const help = [note("An admin makes one on the server:"), commandBox("gpuroom token create NAME --role user")];
  const element = html("div", { class: "narrow" }, panel(null, html("h1", {}, "Sign in"), intro, form, help));
  return { title: "Sign in", element, load };
}
