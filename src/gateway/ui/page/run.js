// One run: its facts, changes, denials, hosts, timeline and events.

import { address, get } from "./api.js";
import { eventList } from "./audit.js";
import { changeList } from "./changes.js";
import { facts, fill, h, problem, show, sync, table } from "./dom.js";
import { cost, count, doubts, moment, plural, tokens } from "./format.js";
import { duration, killButton, statusBadge, undoBadge } from "./runs.js";
import { timeline } from "./timeline.js";
import { undoButton, withReasons } from "./undo.js";

// Reading a live run's journal takes at most one part in this many of the gateway's time.
const REST_FACTOR = 10;
// How many events before a run its tool call is looked for.
const CALL_REACH = 50_000;

function describe(run) {
  const { report = {}, spent, standing } = run;
  const models = Object.keys(report.models ?? {}).join(", ") || run.model;
  return [
    !run.isStep && h("pre.command", run.command),
    run.error && problem(run.error),
    run.status === "lost" && problem("No end is on record: its supervisor or gateway was killed, or the machine went down."),
    facts([
      ["Started", moment(run.timestamp)],
      ["Time", duration(run)],
      ["Profile", run.profile && (run.profile.match(/\/|\.toml$/) ? run.profile : h("a", { href: address("#/profiles", { name: run.profile }) }, run.profile))],
      ["Tool", run.tool],
      ["Arguments", run.arguments && h("span.mono", run.arguments)],
      ["Agent", run.agent],
      ["Tenant", run.tenantId],
      ["Model", models],
      ["Tokens", spent.modelCalls > 0 && tokens(spent)],
      ["Cost", spent.modelCalls > 0 && [cost(spent), doubts(spent) && h("span.warn", ` (${doubts(spent)})`)]],
      ["Limits hit", report.limitsHit?.join(", ")],
      ["Workspace", run.workspace],
    ]),
    standing?.count > 0 && h("div.standing", withReasons(`${plural(standing.count, "path")} not undone:`, standing.count, standing.left)),
    !run.isStep && !run.hasRecord && h("p.faint", "Its own record is no longer kept, so only its events are left."),
  ];
}

function denial({ attempts, reason, remedy }) {
  const [[action, target], ...rest] = attempts;
  return h("tr",
    h("td.mono", action, " ", h("bdi", target),
      rest.length > 0 && h("details.attempts", h("summary.faint", `and ${count(rest.length)} more`), h("pre", rest.map((attempt) => attempt.join(" ")).join("\n")))),
    h("td", reason),
    h("td", remedy ? h("code.whole", remedy) : h("span.faint", "no flag is advised")));
}

function denialList() {
  const [list, note] = [h("div.stacked.denials", table(["What", "Why", "Allow with"])), h("p.faint")];
  const update = ({ denials, report }) => {
    list.hidden = !denials.length;
    sync(list.querySelector("tbody"), denials, ({ reason, remedy }) => reason + remedy, denial);
    const total = plural(denials.reduce((sum, { attempts }) => sum + attempts.length, 0), "denial");
    const none = "Nothing that it tried to write or reach was denied. The kernel refuses reads by itself, so those are never listed.";
    note.textContent = denials.length ? total + (report?.moreDenials ? ", and more than a run lists." : ".") : none;
  };
  return { element: h("div", list, note), update };
}

function hosts([all, hasEnded]) {
  const item = ([host, connections]) => h("li", h("code", host), hasEnded && h("span.faint", ` ${plural(connections, "connection")}`));
  return [h("h2", "Hosts reached"), all.length ? h("ul.bare", all.map(item)) : h("p.faint", "None.")];
}

export function runPage(main, { path: id, status: { canAct } }) {
  const [head, about, denied, reached, changed, turns, recorded] = ["head", "about", "denied", "reached", "changed", "turns", "recorded"].map((name) => h(`section.${name}`));
  const [denials, events] = [denialList(), eventList(false)];
  main.append(head, about, changed, denied, reached, turns, recorded);
  let [parts, wasLive, dueAt, lastEvent, call] = [[], null, 0, null, null];

  return async () => {
    const run = await get(`/ui/runs/${id}`);
    if (run.call) {
      call ??= await get("/ui/audit", { q: run.call, action: "tool_call", from: Math.max(0, run.firstEvent - CALL_REACH), before: run.firstEvent });
      run.arguments = call.events[0]?.arguments;
    }
    const [isLive, hasNews] = [run.status === "running", lastEvent !== run.lastEvent];
    show(head, [run.status, run.undone, run.partlyUndone, run.hasRecord, run.report?.changedNothing], () => h("div.bar",
      h("h1", h("a", { href: "#/runs" }, "Runs"), " / ", run.isStep ? "agent step " : "", h("span.mono", run.requestId)),
      statusBadge(run),
      undoBadge(run),
      h("span.grow"),
      canAct && (isLive ? killButton(run) : run.hasRecord && !run.undone && !run.report?.changedNothing && undoButton(run))));
    show(about, { ...run, denials: null, denied: null, lastEvent: null }, describe);
    if (run.hasRecord) {
      if (wasLive !== isLive) {
        // A live run is undone by the turn.
        parts = [changeList({ run, canUndo: canAct && !isLive }), timeline({ run, canAct })];
        fill(changed, h("h2", "Changes"), parts[0].element);
        fill(denied, h("h2", "Denied"), denials.element);
        fill(turns, h("h2", "Timeline"), parts[1].element);
        [wasLive, dueAt] = [isLive, 0];
      }
      denials.update(run);
      show(reached, [Object.entries(run.hosts ?? {}), Boolean(run.report)], hosts);
      if (hasNews && !isLive) dueAt = 0;
      if (Date.now() >= dueAt) {
        const began = Date.now();
        const [mayGrow] = await Promise.all(parts.map((part) => part.update()));
        dueAt = isLive || mayGrow ? began + (Date.now() - began) * REST_FACTOR : Infinity;
      }
    }
    if (hasNews) {
      const page = await get("/ui/audit", { run: id, from: run.firstEvent, before: run.lastEvent + 1, limit: 20 });
      if (lastEvent === null) {
        recorded.append(h("h2", "Events"), events.element, h("p", h("a", { href: address("#/audit", { run: id }) }, "All of this run's events")));
      }
      events.show(page.events);
      lastEvent = run.lastEvent;
    }
  };
}
