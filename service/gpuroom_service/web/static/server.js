// Talk to the server. Every address is relative, so a path prefix needs no setting here.

import { epochS } from "./format.js";

const TIMEOUT_MS = 10_000;
// Several servers may share one origin under different prefixes.
const TOKEN_KEY = `gpuroom.token ${location.pathname}`;

/** The server responded, but refused the request. */
export class Refusal extends Error {
  constructor(status, body) {
    super(body.error);
    Object.assign(this, { status, body });
  }
}

export class Outage extends Error {}

export const session = { role: null, simulated: false, version: null, token: storedToken() };
let clockOffsetS = 0;

/** The time by the server's clock, because a wall screen's clock is often wrong. */
export const nowS = () => Date.now() / 1000 + clockOffsetS;

export async function loadServerInfo() {
  const { role, simulated, version, time } = await get("server");
  Object.assign(session, { role, simulated, version });
  clockOffsetS = epochS(time) - Date.now() / 1000;
}

export function get(route, query = {}) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value != null && value !== ""));
  return call("GET", String(given) ? `${route}?${given}` : route);
}

export async function call(method, route, body, token = session.token) {
  const headers = {
    // With this header, the server also sends the alert kinds that 512f7a3 does not know.
    "Gpuroom-Version": "page",
    ...(token && { Authorization: `Bearer ${token}` }),
    ...(body && { "Content-Type": "application/json" }),
  };
  const request = { method, headers, body: body && JSON.stringify(body), cache: "no-store" };
  let response, answer;
  try {
    response = await fetch(`api/v1/${route}`, { ...request, signal: AbortSignal.timeout(TIMEOUT_MS) });
    answer = response.status === 204 ? null : await response.json();
  } catch {
    throw new Outage("The server does not answer.");
  }
  if (response.ok) return answer;
  if (response.status >= 500 || response.status === 429 || !answer?.error)
    throw new Outage(answer?.error ?? "The server does not answer.");
  throw new Refusal(response.status, answer);
}

/** A null token signs out. Unless `lasting` is set, the token is forgotten when the tab is closed. */
export function keepToken(token, lasting = false) {
  Object.assign(session, { token, role: null });
  try {
    for (const storage of [localStorage, sessionStorage]) storage.removeItem(TOKEN_KEY);
    if (token) (lasting ? localStorage : sessionStorage).setItem(TOKEN_KEY, token);
  } catch {
    // The browser forbids storage, so the token lasts until a reload.
  }
}

function storedToken() {
  try {
    return sessionStorage.getItem(TOKEN_KEY) ?? localStorage.getItem(TOKEN_KEY);
  } catch {
    return null;
  }
}
