// The list of runs.

import { address, get, post } from "./api.js";
import { ask, badge, button, empty, h, pathEnd, refreshNow, searchField, show, sync, table } from "./dom.js";
import { cost, count, doubts, moment, plural, since, span, tokens } from "./format.js";

const KINDS = { running: "live", completed: "good", dry_run: "idle", error: "bad", killed: "warn", refused: "bad", lost: "warn" };

export const statusBadge = ({ status, label }) => badge(KINDS[status], label);
export const undoBadge = ({ undone, partlyUndone }) => (undone ? badge("idle", "undone") : partlyUndone && badge("warn", "partly undone"));

export function what({ isStep, tool, command, provider, model }) {
  if (isStep) return ["agent step", [provider, model].filter(Boolean).join("/")].filter(Boolean).join(" · ");
  return tool ? `tool ${tool}` : command;
}

export function duration({ status, timestamp, endedAt }) {
  if (status === "running") return since(timestamp);
  return endedAt && span(Date.parse(endedAt) - Date.parse(timestamp));
}

// For a dialog, which must leave no doubt about the run that it means.
export const identity = (run) => [
  h("pre", what(run)),
  h("p.faint", run.isStep ? "Step " : "Run ", h("code", run.requestId), run.workspace && [" in ", h("bdi", run.workspace)], ", started ", moment(run.timestamp)),
];

export function killButton(run) {
  const kill = async () => {
    const effect = run.isStep ? "The step and its tool end at once." : "It gets SIGTERM, and after its grace period SIGKILL. Its changes stay until you undo them.";
    if (await ask("Kill this run?", [identity(run), h("p", effect)], "Kill")) {
      await post(`/ui/runs/${run.requestId}/kill`);
    }
  };
  return button("Kill", kill, { kind: "danger", label: `Kill run ${run.requestId}` });
}

function row(run, canAct) {
  const hosts = Object.keys(run.hosts);
  const { spent } = run;
  return h("tr",
    h("td.fit", statusBadge(run)),
    h("td.wide",
      h("a.mono.clip", { href: `#/runs/${run.requestId}`, title: what(run), "data-row": true }, what(run)),
      h("span.faint.origin", undoBadge(run), run.tenantId && h("span.clip", `${run.agent} (${run.tenantId})`), run.workspace && pathEnd(run.workspace))),
    h("td.roomy", h("span.clip.short", { title: run.profile }, run.profile)),
    h("td.fit.lesser", moment(run.timestamp)),
    h("td.number.minor", duration(run)),
    h("td.number.lesser", { title: doubts(spent) }, spent.tokens > 0 && tokens(spent)),
    h("td.number.minor", { title: doubts(spent) }, spent.modelCalls > 0 && cost(spent)),
    h("td.roomy", h("span.clip.short", { title: hosts.join(", ") }, hosts.length > 1 ? plural(hosts.length, "host") : hosts[0])),
    h("td.number.lesser", run.denied > 0 && badge("warn", count(run.denied))),
    h("td.fit", canAct && run.status === "running" && killButton(run)));
}

function noRuns() {
  return empty("No runs to show",
    h("p", "Start a command in a project's folder, and it appears here at once:"),
    h("pre", "ari-supervise run -- codex"),
    h("p", "So do the gateway's ", h("a", { href: "#/manual/tools" }, "tool calls"), " and ", h("a", { href: "#/manual/agent-step" }, "agent steps"), "."));
}

export function runsPage(main, { query, status: { canAct, canClear } }) {
  let [q, skip] = [query.q ?? "", Math.max(0, parseInt(query.skip) || 0)];
  const filter = searchField("Search runs", q, (words) => {
    [q, skip] = [words, 0];
    history.replaceState(history.state, "", address("#/runs", { q }));
    refreshNow();
  });
  const list = table(["Status", "Run", "Profile.roomy", "Started.lesser", "Time.number.minor", "Tokens.number.lesser", "Cost.number.minor", "Hosts.roomy", "Denied.number.lesser", ""]);
  const [totals, advice, paging] = [h("span.faint.grow.totals"), h("div"), h("div")];
  const clear = async () => {
    const effect = "Runs that have ended leave this list. The audit chain, the charts and undo keep everything.";
    if (await ask("Clear the view?", h("p", effect), "Clear")) await post("/ui/clear");
  };
  const clearing = button("Clear", clear);
  list.hidden = clearing.hidden = true;
  filter.classList.add("capped");
  main.append(h("div.bar", h("h1", "Runs"), totals, filter, clearing), list, advice, paging);

  return async () => {
    const asked = q;
    const { runs, running, ended, matching, pageSize } = await get("/ui/run-search", { q, skip });
    if (asked !== q) return;
    const all = running + ended;
    sync(list.querySelector("tbody"), runs, (run) => run.requestId, (run) => row(run, canAct));
    totals.textContent = q.trim() ? `${count(matching)} of ${plural(all, "run")}` : all ? `${count(running)} running, ${count(ended)} ended` : "";
    list.hidden = !runs.length;
    clearing.hidden = !canClear || !ended;
    show(advice, [all > 0, matching > 0], ([any, anyFound]) =>
      any ? !anyFound && empty("No run matches", h("p", "A run must have every word. A prompt is stored only as a hash, so it cannot be found.")) : noRuns());
    const link = (text, to) => h("a.button", { href: address("#/runs", { q, skip: to > 0 ? to : null }) }, text);
    show(paging, [q, skip, matching], () => (skip > 0 || matching > pageSize) && h("div.bar.paging",
      skip > 0 && link("Newer", Math.min(skip, matching) - pageSize),
      skip + pageSize < matching && link("Older", skip + pageSize),
      runs.length > 0 && h("span.faint", `${count(skip + 1)} to ${count(skip + runs.length)} of ${count(matching)}`)));
  };
}
