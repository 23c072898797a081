// The audit chain: whether it verifies, search and paging.

import { address, get } from "./api.js";
import { badge, button, empty, facts, fill, h, problem, select, show, sync } from "./dom.js";
import { count, moment, plural } from "./format.js";

const IS_BLOCK = /denied|refused|blocked|security|withheld|lapsed|flagged|failed/;

const isNested = (value) => value !== null && typeof value === "object";

function tree(value) {
  if (!isNested(value)) return h("bdi", String(value));
  if (!Object.keys(value).length) return JSON.stringify(value);
  if (Array.isArray(value) && !value.some(isNested)) return h("bdi", `[${value.map(String).join(", ")}]`);
  return h("dl.tree", Object.entries(value).map(([name, field]) => [h("dt", name), h("dd", tree(field))]));
}

function event({ index, damage, timestamp, action, actor, trustLevel, details, gist, hash }, linksRuns) {
  if (damage) return h("div.line", h("span.index", index), problem(damage));
  const run = details?.for?.run ?? details?.run ?? details?.request;
  const body = h("div.body");
  const ontoggle = () => fill(body, tree(details),
    facts([
      ["Run", linksRuns && /^[0-9a-f]{16}$/.test(run) && h("a.mono", { href: `#/runs/${run}` }, run)],
      ["Time", timestamp],
      ["Actor", `${actor} (${trustLevel} trust)`],
      ["Hash", h("span.mono", hash)],
    ]));
  return h("details", { ontoggle },
    h("summary.line.event", { "data-row": true },
      h("span.index", index),
      moment(timestamp),
      h(`span.action.mono.clip${IS_BLOCK.test(action) ? ".block" : ""}`, action),
      h("span.actor.clip.minor", actor),
      h("span.mono.faint.clip.grow.lesser", gist)),
    body);
}

export function eventList(linksRuns) {
  const element = h("div.frame.lines", { hidden: true });
  return {
    element,
    show(events) {
      element.hidden = !events.length;
      sync(element, events, ({ index }) => index, (each) => event(each, linksRuns));
    },
  };
}

function verdictOf({ problem: damage, replaced, verdict: { valid, isDoubted, details, at } }) {
  const gone = replaced && h("p.problem", "At ", moment(replaced.at), ` a chain of ${plural(replaced.had, "event")} was moved away or replaced. This is another.`);
  if (damage && valid) return [badge("bad", "broken"), " ", damage];
  if (valid && isDoubted) return [badge("idle", "verifying"), " The chain's files have changed. Checking every event against its hash and the signed head."];
  const mark = valid ? (replaced ? badge("warn", "replaced") : badge("good", "verified")) : badge("bad", "broken");
  return [mark, " ", details, h("span.faint", " Checked at ", moment(at), "."), gone];
}

export function auditPage(main, { query }) {
  const { q = "", action = "", tenant = "", run = "", before } = query;
  const filters = { q, action, tenant, run };
  const [list, advice, paging, total] = [eventList(true), h("div"), h("div"), h("span.faint")];
  const verdict = h("div.grow");
  const verdictCard = h("div.card.bar.verdict", verdict, button("Verify again", () => get("/ui/audit/verify")));
  const choices = (all, names, chosen) => [["", all], ...[...new Set([...names, chosen])].filter(Boolean).map((name) => [name, name])];
  const [actions, tenants] = [select("Action", "action", choices("Any action", [], action), action), select("Tenant", "tenant", choices("Any tenant", [], tenant), tenant)];
  const onsubmit = (submitted) => {
    submitted.preventDefault();
    location.hash = address("#/audit", Object.fromEntries(new FormData(form)));
  };
  const form = h("form.bar", { role: "search", onsubmit, onchange: ({ target }) => target.options && form.requestSubmit() },
    h("input.grow", { type: "search", name: "q", value: q, placeholder: "Search: a host, a path, a tool, any text", "aria-label": "Search" }),
    actions, tenants,
    h("input", { name: "run", value: run, placeholder: "Run or step id", "aria-label": "Run or step id", size: 16 }),
    h("button.solid", "Search"));
  main.append(h("div.bar", h("h1", "Audit chain"), total), verdictCard, form, list.element, advice, paging);

  // New events are searched alone, so a search is never repeated over the whole chain.
  let [events, older, searched, condition] = [[], false, null, null];
  return async (status) => {
    show(verdict, [status.problem, status.replaced, status.verdict], () => verdictOf(status));
    // What was listed may no longer be what the files hold.
    const latest = JSON.stringify([status.problem, status.replaced, status.verdict.valid || status.verdict.details]);
    if (condition !== latest) [events, older, searched, condition] = [[], false, null, latest];
    const isFirst = searched === null;
    const isBeingRead = list.element.querySelector("[open]");
    if (!isFirst && (before || isBeingRead || status.events <= searched)) return;
    const page = await get("/ui/audit", { ...filters, before, from: searched });
    events = page.older ? page.events : [...page.events, ...events];
    older ||= page.older || events.length > 50;
    [events, searched] = [events.slice(0, 50), page.total];
    list.show(events);
    total.textContent = plural(page.total, "event");
    show(advice, events.length > 0, (any) => !any && empty("No event matches",
      h("p", "Prompts and file contents are stored only as hashes, so they cannot be found. Try a host, a path or a tool's name, or ", h("a", { href: "#/audit" }, "drop the filters"), ".")));
    show(paging, [events.at(-1)?.index, older], ([last]) => h("div.bar",
      before && h("a.button", { href: address("#/audit", filters) }, "Newest"),
      before && h("button", { onclick: () => history.back() }, "Back"),
      older && h("a.button", { href: address("#/audit", { ...filters, before: String(last) }) }, `Older than ${count(last)}`)));
    const names = await get("/ui/audit/names");
    for (const [element, all, chosen] of [[actions, names.actions, action], [tenants, names.tenants, tenant]]) {
      if (element.options.length === choices("", all, chosen).length) continue;
      fill(element, [...select("", "", choices(element.options[0].text, all, chosen), chosen).options]);
      element.value = chosen;
    }
  };
}
