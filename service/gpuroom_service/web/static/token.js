// The token. It is read from the browser's storage for each request, so a sign-out in one tab counts in all of them.

// Several servers may share one origin under different prefixes.
const KEY = `gpuroom.token ${location.pathname}`;
// For a browser that forbids storage. The token then lasts until a reload.
let unstored = null;

export function token() {
  try {
    return unstored ?? sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY);
  } catch {
    return null;
  }
}

/** Unless `lasting` is set, the token is only this tab's, and is forgotten when the tab is closed. */
export function keepToken(secret, lasting) {
  forgetToken();
  try {
    (lasting ? localStorage : sessionStorage).setItem(KEY, secret);
  } catch {
    unstored = secret;
  }
}

/** With `secret`, forget only that token, because another tab may have stored a newer one. */
export function forgetToken(secret) {
  unstored = null;
  try {
    for (const storage of [localStorage, sessionStorage]) {
      if (!secret || storage.getItem(KEY) === secret) storage.removeItem(KEY);
    }
  } catch {
    // The browser forbids storage, so nothing is stored.
  }
}

export const onTokenChangedElsewhere = (listener) =>
  addEventListener("storage", ({ key }) => (key === KEY || key === null) && listener());
