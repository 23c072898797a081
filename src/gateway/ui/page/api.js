// Calls to the gateway. The session is kept in this origin's storage, which no other port can read.

import { now } from "./format.js";

const SESSION = "session";
// A request that takes this long has the gateway asked whether it is there, and that may take this long.
const [PROBE_AFTER, PROBE_LIMIT] = [3000, 5000];
// The gateway refuses to begin an action later than this, which is before the page gives it up.
const BEGIN_WITHIN = 7000;
// While the gateway is there. A large undo, or a kill with a long grace, takes minutes.
const [READ_LIMIT, ACTION_LIMIT] = [60_000, 600_000];

export class Refusal extends Error {
  constructor(status, body) {
    super([body.error, body.hint].filter(Boolean).join(": "));
    this.status = status;
  }
}

export class Silence extends Error {
  constructor(isAction) {
    super(`The gateway does not answer.${isAction ? " Unless it had begun this already, it will not do it later." : ""}`);
  }
}

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

async function watch(request) {
  while ((await pause(PROBE_AFTER), !request.signal.aborted)) {
    await fetch("/health", { signal: AbortSignal.timeout(PROBE_LIMIT) }).catch(() => request.abort());
  }
}

async function call(method, path, body, secret = localStorage.getItem(SESSION)) {
  const [isAction, request] = [method !== "GET", new AbortController()];
  const headers = secret ? { authorization: `Bearer ${secret}` } : {};
  if (isAction && secret && secret === localStorage.getItem(SESSION)) headers["x-ari-deadline"] = now() + BEGIN_WITHIN;
  const limit = setTimeout(() => request.abort(), isAction ? ACTION_LIMIT : READ_LIMIT);
  const lost = () => Promise.reject(new Silence(isAction));
  watch(request);
  try {
    const reply = await fetch(path, { method, headers, body: body && JSON.stringify(body), signal: request.signal }).catch(lost);
    const json = await reply.json().catch(lost);
    if (!reply.ok) throw new Refusal(reply.status, json);
    return json;
  } finally {
    clearTimeout(limit);
    request.abort();
  }
}

// For `catch`: a refusal becomes the result, to be shown in its place.
export const keepRefusal = (error) => (error instanceof Refusal ? error : Promise.reject(error));

// Leaves out what is empty.
export function address(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => (value ?? "") !== "");
  return given.length ? `${path}?${new URLSearchParams(given)}` : path;
}

export const get = (path, query) => call("GET", address(path, query));
export const post = (path, body) => call("POST", path, body);
export const put = (path, body) => call("PUT", path, body);

const keep = ({ session }) => localStorage.setItem(SESSION, session);

export const signInWithToken = (token) => call("POST", "/ui/sign-in", undefined, token).then(keep);
export const signInWithLink = (code) => call("POST", "/ui/link", { code }, null).then(keep);
export const hasSession = () => localStorage.getItem(SESSION) !== null;
export const forgetSession = () => localStorage.removeItem(SESSION);
export const signOut = () => post("/ui/sign-out").finally(forgetSession);
