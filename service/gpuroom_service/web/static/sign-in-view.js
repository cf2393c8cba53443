// Sign in with a token.

import { complaint, once } from "./actions.js";
import { addressOf, settings } from "./address.js";
import { html, show } from "./dom.js";
import { Refusal, call, session } from "./server.js";
import { keepToken } from "./token.js";
import { commandBox, field, note, panel, prose } from "./widgets.js";

const AGENTS_TOKEN = "This is an agent's token. Use a user's or an admin's.";
const ERROR_MESSAGES = { 401: "This token is wrong or revoked.", 403: AGENTS_TOKEN };

/** The view with an address of its own. Its setting `for` is the path of the view to open afterwards. */
export const signInView = () =>
  tokenView("An admin's token lets you silence alerts.", () => location.replace(addressOf(settings().for ?? "")));

/** It stands in for any view while the server refuses to show that one. */
export const lockedView = (hadToken, refresh) =>
  tokenView(hadToken ? "Your token is no longer valid." : "This server needs a token.", refresh);

function tokenView(reason, signedIn) {
  const token = html("input", { type: "password", required: true, autocomplete: "current-password" });
  const [lasting, errorText, intro] = [html("input", { type: "checkbox" }), complaint(), html("div")];

  async function signIn() {
    const secret = token.value.trim();
    const fault = await faultOf(secret);
    if (fault) return errorText.tell(fault);
    keepToken(secret, lasting.checked);
    signedIn();
  }

  function draw() {
    const [title, text] = session.role
      ? ["Signed in", `Your token has the role ${session.role}. To use another token, enter it here.`]
      : ["Sign in", reason];
    show(intro, html("h1", {}, title), note(text));
  }

  const form = html(
    "form",
    { class: "stack", onsubmit: once(signIn, errorText) },
    field("Token", token),
    html("label", { class: "check" }, lasting, "Stay signed in on this device"),
    errorText.element,
    html("button", { class: "primary" }, "Sign in"),
  );
  const help = [
    note("An admin makes one on the server. A token with your user name lets you snooze your own alerts:"),
    commandBox("gpuroom token create NAME --role user"),
    note(prose("For silences, the role must be `admin`.")),
  ];
  const element = html("div", { class: "narrow" }, panel(null, intro, form, help));
  return { title: "Sign in", element, load: draw, draw };
}

async function faultOf(secret) {
  if (!/^[ -~]+$/.test(secret)) return "This holds characters that no token has. Copy it again.";
  try {
    // A server that is open to all does not refuse an agent's token. It answers as if there were no token.
    return (await call("GET", "server", undefined, secret)).role ? null : AGENTS_TOKEN;
  } catch (error) {
    if (error instanceof Refusal && ERROR_MESSAGES[error.status]) return ERROR_MESSAGES[error.status];
    throw error;
  }
}
