// Talk to the server. Every address is relative, so a path prefix needs no setting here.

import { epochS } from "./format.js";
import { token } from "./token.js";

const TIMEOUT_MS = 10_000;
const NO_ANSWER = "The server does not answer.";

/** The server responded, but refused the request. `secret` is the token that was sent. */
export class Refusal extends Error {
  constructor(status, body, secret) {
    super(body.error);
    Object.assign(this, { status, body, secret });
  }
}

export class Outage extends Error {}

/** The address has changed since the request was sent, so the answer is about something that is no longer shown. */
export class Outdated extends Error {}

export const session = { role: null, simulated: false, version: null };
let clockOffsetS = 0;

/** The time by the server's clock, because a wall screen's clock is often wrong. */
export const nowS = () => Date.now() / 1000 + clockOffsetS;

/** Our server always has this route. If it is missing or gives something else, a gateway answers in its place. */
export async function loadServerInfo() {
  const info = await get("server").catch((error) => {
    throw error instanceof Refusal && ![401, 403].includes(error.status) ? new Outage(NO_ANSWER) : error;
  });
  if (!info?.version || !epochS(info.time)) throw new Outage(NO_ANSWER);
  Object.assign(session, { role: info.role, simulated: info.simulated, version: info.version });
  clockOffsetS = epochS(info.time) - Date.now() / 1000;
}

/** Ask for something that a view will draw. A late answer is never drawn, because it is thrown as `Outdated`. */
export const get = (route, query) => whileCurrent(call("GET", withQuery(route, query)));

export function whileCurrent(answer) {
  const askedAt = location.hash;
  return answer.finally(() => {
    if (location.hash !== askedAt) throw new Outdated();
  });
}

export function withQuery(route, query = {}) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value != null && value !== ""));
  return String(given) ? `${route}?${given}` : route;
}

export async function call(method, route, body, secret = token()) {
  const headers = {
    // With this header, the server also sends the alert kinds that 512f7a3 does not know.
    "Gpuroom-Version": "page",
    ...(secret && { Authorization: `Bearer ${secret}` }),
    ...(body && { "Content-Type": "application/json" }),
  };
  const request = { method, headers, body: body && JSON.stringify(body), cache: "no-store" };
  let response, answer;
  try {
    response = await fetch(`api/v1/${route}`, { ...request, signal: AbortSignal.timeout(TIMEOUT_MS) });
    answer = response.status === 204 ? null : await response.json();
  } catch {
    throw new Outage(NO_ANSWER);
  }
  if (response.ok) return answer;
  if (typeof answer?.error !== "string") throw new Outage(NO_ANSWER);
  if (response.status >= 500 || response.status === 429) throw new Outage(answer.error);
  throw new Refusal(response.status, answer, secret);
}
