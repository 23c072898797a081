// Signing in, the header, and which page is shown.
//
// A page is `(main, {path, query, status}) => refresh`. It fills `main`, and `refresh(status)` is
// called at once and then every second. Polling holds no connection, so any number of tabs work.

import * as api from "./api.js";
import { approvalsPage } from "./approvals.js";
import { auditPage } from "./audit.js";
import { ask, badge, button, cancelQuestions, empty, fill, h, problem, show, sync } from "./dom.js";
import { moment, now, setClock, windClocks } from "./format.js";
import { manualPage } from "./manual.js";
import { notify } from "./notify.js";
import { profilesPage } from "./profiles.js";
import { runPage } from "./run.js";
import { runsPage } from "./runs.js";
import { usagePage } from "./usage.js";

const PAGES = [
  ["runs", "Runs", (main, at) => (at.path ? runPage : runsPage)(main, at)],
  ["approvals", "Approvals", approvalsPage],
  ["audit", "Audit", auditPage],
  ["usage", "Usage", usagePage],
  ["profiles", "Profiles", profilesPage],
  ["manual", "Manual", manualPage],
];
// An answer that takes longer makes the page look stale.
const FRESH_FOR = 2500;
const THEMES = ["auto", "light", "dark"];
const [main, pages, controls, banners] = ["main", "pages", "controls", "banners"].map((id) => document.getElementById(id));

// What is shown. `null` on the sign-in form, where nothing is polled.
let view = null;
// When the gateway last answered, by its own clock, and the banners that it gave.
let [heardAt, notices] = [null, []];
// How far each entry of the history was scrolled.
const places = new Map();

const isSignedOut = (error) => error.status === 401;

async function navigate() {
  cancelQuestions();
  const code = location.hash.match(/^#signin=(\w*)$/)?.[1];
  if (code !== undefined) {
    history.replaceState(null, "", "#/runs");
    const error = await api.signInWithLink(code).catch((refusal) => refusal);
    if (error && !api.hasSession()) return showSignIn(error);
  }
  if (location.hash === "#/sign-in") return showSignIn();
  const [place, search] = location.hash.slice(2).split("?");
  // A link may come from any site, and in a request a backslash would lead to another route.
  const [name, path] = place.split(/[/\\]/);
  const page = PAGES.find(([id]) => id === name) ?? PAGES[0];
  if (!history.state) history.replaceState(Math.random(), "");
  view = { page, path, query: Object.fromEntries(new URLSearchParams(search)), entry: history.state };
  poll();
}

async function poll() {
  const mine = view;
  if (!mine) return;
  if (mine.polling) return void (mine.pollAgain = true);
  if (!api.hasSession() && document.body.dataset.viewing !== "open") return showSignIn();
  mine.polling = true;
  const late = setTimeout(() => view === mine && showBanners("The gateway does not answer."), FRESH_FOR);
  const status = await api.get("/ui/status").catch((error) => error);
  clearTimeout(late);
  mine.polling = false;
  if (view !== mine) return;
  if (isSignedOut(status)) {
    api.forgetSession();
    return showSignIn("You are signed out: the session has ended, or the gateway was restarted.");
  }
  if (status instanceof Error) return showBanners(status.message);
  setClock(status.now);
  heardAt = new Date(now()).toISOString();
  showHeader(status);
  notify(status.approvals);
  if (mine.canAct !== status.canAct) begin(mine, status);
  if (!document.hidden || !mine.isShown) refresh(mine, status);
  if (mine.pollAgain) (mine.pollAgain = false), poll();
}

// `silence` says why nothing on the page can be relied on now.
function showBanners(silence) {
  document.body.classList.toggle("stale", Boolean(silence));
  const warning = () => [silence, heardAt && [" What you see is from ", moment(heardAt), "."], " This page keeps trying. To stop agents meanwhile: ", h("code", "ari-supervise kill-switch on --runs")];
  sync(banners, [silence, ...notices].filter(Boolean), String, (text) => h("p.banner.bad", text === silence ? warning() : text));
  if (silence) document.title = "No answer · ari-supervise";
}

function begin(mine, status) {
  const focused = document.activeElement.name;
  const content = h("div");
  fill(main, content);
  Object.assign(mine, { canAct: status.canAct, content, refresh: mine.page[2](content, { ...mine, status }) });
  // A filter keeps the focus across the address that it changes.
  (main.querySelector(`[name="${focused}"]`) ?? main).focus({ preventScroll: true });
  scrollTo(0, 0);
}

// Apart from the poll, so that a slow page never holds up the header.
async function refresh(mine, status) {
  if (mine.refreshing) return void (mine.missed = status);
  mine.refreshing = mine.isShown = true;
  try {
    await mine.refresh?.(status);
    if (view === mine && !mine.isPlaced && places.has(mine.entry)) scrollTo(0, places.get(mine.entry));
    mine.isPlaced = true;
  } catch (error) {
    if (!(error instanceof api.Refusal)) {
      // The next poll reports a lost gateway, as it does a lost session.
      if (!(error instanceof api.Silence)) reportError(error);
    } else if (!isSignedOut(error)) {
      // Asking again would only be refused again.
      mine.refresh = null;
      fill(mine.content, empty("This cannot be shown", problem(error), button("Try again", navigate)));
    }
  }
  mine.refreshing = false;
  const { missed } = mine;
  mine.missed = null;
  if (missed && view === mine) refresh(mine, missed);
}

function showHeader({ approvals, killSwitch, stopsRuns, canAct, agent, problem: damage, verdict }) {
  const [current, title] = view.page;
  const waiting = approvals.length;
  document.title = `${waiting ? `(${waiting}) ` : ""}${title} · ari-supervise`;
  const links = PAGES.map(([id, text], index) => [id, text, index + 1, id === current, id === "approvals" && waiting]);
  sync(pages, links, ([id]) => id, ([id, text, key, isCurrent, number]) =>
    h("span", h("a", { href: `#/${id}`, title: `Key: ${key}`, "aria-current": isCurrent && "page" }, text,
      number > 0 && h("span.badge.warn", { "aria-label": `${number} waiting` }, number))));

  show(controls, { killSwitch, canAct, agent }, () => [
    canAct && button(`Kill switch: ${killSwitch ? "on" : "off"}`, () => flipSwitch(!killSwitch), { kind: killSwitch ? "danger.solid" : "danger" }),
    !canAct && badge("idle", "view only"),
    themeButton(),
    canAct ? button("Sign out", () => api.signOut().then(navigate), { kind: "quiet", label: `Sign out ${agent}` }) : h("a", { href: "#/sign-in" }, "Sign in"),
  ]);
  const stopped = stopsRuns ? "tool calls, agent steps and runs are refused." : "tool calls and agent steps are refused, even if you approve them. What already runs goes on until you kill it.";
  notices = [
    killSwitch && `The kill switch is on: ${stopped}`,
    damage ? `The audit chain cannot be followed, so runs and usage may be out of date: ${damage}` : !verdict.valid && verdict.details,
  ];
  showBanners();
}

async function flipSwitch(on) {
  const effect = "Tool calls and agent steps will be accepted again.";
  // Stopping is one click. Only letting go asks first.
  if (on || (await ask("Turn the kill switch off?", h("p", effect), "Turn off"))) {
    await api.put("/api/kill-switch", { on });
  }
}

const theme = () => (document.documentElement.dataset.theme = localStorage.getItem("theme") ?? THEMES[0]);

function themeButton() {
  const onclick = ({ target }) => {
    localStorage.setItem("theme", THEMES[(THEMES.indexOf(theme()) + 1) % THEMES.length]);
    target.textContent = `Theme: ${theme()}`;
  };
  return h("button.quiet", { onclick }, `Theme: ${theme()}`);
}

function showSignIn(error) {
  view = null;
  cancelQuestions();
  document.body.classList.remove("stale");
  document.title = "Sign in · ari-supervise";
  [pages, controls, banners].forEach((part) => fill(part));
  const token = h("input", { id: "token", type: "password", autocomplete: "off", required: true, pattern: "\\s*[!-~]+\\s*" });
  const file = h("code", "$ARI_HOME/token");
  api.get("/ui/sign-in").then(({ tokenFile }) => fill(file, tokenFile), () => {});
  const message = h("div", error && problem(error));
  const onsubmit = async (event) => {
    event.preventDefault();
    try {
      await api.signInWithToken(token.value.trim());
      if (location.hash === "#/sign-in") history.replaceState(null, "", "#/runs");
      navigate();
    } catch (refusal) {
      fill(message, problem(refusal));
    }
  };
  fill(main, h("form.card.sign-in", { onsubmit },
    h("h1", "Sign in"),
    h("p", "Open the link that ", h("code", "ari-supervise serve --ui"), " printed in its terminal, or paste the operator's token from ", file, "."),
    h("label", { for: "token" }, "Token"),
    h("div.bar", token, h("button.solid", "Sign in")),
    message));
  token.focus();
}

function onKey(event) {
  const isTyping = event.target.closest("input, select, dialog");
  if (!view || isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  const page = PAGES[event.key - 1];
  if (page) location.hash = `#/${page[0]}`;
  else if (event.key === "/" && main.querySelector("input")) main.querySelector("input").focus();
  else if (event.key === "j" || event.key === "k") {
    const rows = [...main.querySelectorAll("[data-row]")];
    rows[Math.max(0, rows.indexOf(document.activeElement) + (event.key === "j" ? 1 : -1))]?.focus();
  } else return;
  event.preventDefault();
}

addEventListener("hashchange", navigate);
addEventListener("stale", poll);
addEventListener("keydown", onKey);
document.addEventListener("visibilitychange", poll);
addEventListener("scroll", () => view?.isPlaced && view.entry === history.state && places.set(view.entry, scrollY));
history.scrollRestoration = "manual";
setInterval(windClocks, 1000);
theme();
navigate();
// Each pause begins with an answer. A browser slows a chain of timers in a hidden tab to one a minute.
for (;;) await api.pause(1000).then(poll).catch(reportError);
