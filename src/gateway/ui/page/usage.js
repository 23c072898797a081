// Charts over time, and each tenant's budget.

import { address, get } from "./api.js";
import { badge, empty, h, select, show, svg, table } from "./dom.js";
import { brief, cost, count, day, doubts, hour, money, now, plural, span, tokens } from "./format.js";

const [MINUTE, HOUR, DAY] = [60, 3600, 86400];
// Each is a label, how many bars, and a bar's seconds.
const RANGES = { hour: ["Last hour", 60, MINUTE], day: ["Last 24 hours", 24, HOUR], week: ["Last 7 days", 7, DAY], month: ["Last 30 days", 30, DAY] };
// Each is a field, a title, how totals are told, and how the scale is.
const CHARTS = [
  ["tokens", "Tokens", tokens, brief],
  ["costUsd", "Cost", cost, money],
  ["runs", "Runs", ({ runs }) => count(runs), brief],
  ["blocks", "Blocks", ({ blocks }) => count(blocks), brief],
];

// When each bar begins, and the last ends, in seconds. Hours and days begin when local ones do.
function barEdges(bars, seconds) {
  const date = new Date(now());
  const start = (Math.floor((date / 1000 - date.getTimezoneOffset() * 60) / seconds) * seconds) + date.getTimezoneOffset() * 60;
  return Array.from({ length: bars + 1 }, (_, index) => {
    const back = bars - 1 - index;
    return seconds === DAY ? new Date(date.getFullYear(), date.getMonth(), date.getDate() - back) / 1000 : start - back * seconds;
  });
}

const sumOf = (points) => Object.fromEntries(Object.keys(points[0]).map((field) => [field, points.reduce((sum, point) => sum + point[field], 0)]));

// A round number whose half is round too.
function ceiling(most) {
  const power = 10 ** Math.floor(Math.log10(most));
  return [1, 2, 4, 6, 8, 10].find((factor) => factor * power >= most) * power;
}

function chart([field, title, exact, short], starts, label, points) {
  const values = points.map((point) => point[field]);
  const [sum, most] = [sumOf(points), Math.max(...values)];
  const caveat = doubts({ tokens: { estimatedCalls: sum.estimatedCalls }, costUsd: sum }[field] ?? {});
  const top = ceiling(Math.max(most, field === "costUsd" ? 0.01 : 2));
  const when = (index) => label(new Date(starts[index] * 1000));
  const bar = (value, index) => {
    const height = value && Math.max(1.5, (100 * value) / top);
    return svg("g", {},
      svg("title", {}, `${when(index)}: ${exact(points[index])}`),
      svg("rect", { class: "slot", x: index, width: 1, y: 0, height: 100 }),
      svg("rect", { x: index + 0.12, width: 0.76, y: 100 - height, height }));
  };
  const rule = (y) => svg("line", { x1: 0, x2: values.length, y1: y, y2: y });
  const description = `${title}: ${exact(sum)} in all${most ? `, and at most ${exact(points[values.indexOf(most)])}, at ${when(values.indexOf(most))}` : ""}`;
  return h(`figure.card.chart.${field}`,
    h("figcaption", h("span.faint", title), h("strong", exact(sum)), caveat && h("span.warn", caveat)),
    h("div.scale", [top, top / 2, 0].map((mark) => h("span", short(mark)))),
    svg("svg", { viewBox: `0 0 ${values.length} 100`, preserveAspectRatio: "none", role: "img", "aria-label": description }, [0, 50, 100].map(rule), values.map(bar)),
    h("div.times", [0, values.length >> 1, values.length - 1].map((index) => h("span", when(index)))));
}

function meter(used, limit, what) {
  if (limit === null) return h("span.faint", `no limit on ${what}`);
  const gauge = h("progress", { value: Math.min(used, limit), max: limit || 1, "aria-label": what, class: used >= limit ? "full" : used >= 0.8 * limit && "high" });
  return h("div.meter", gauge, h("span", `${count(used)} of ${count(limit)} ${what}`));
}

function tenantRow({ name, runs, blocks, budget, problem, ...spent }, range) {
  const isSpent = budget && (budget.tokens >= (budget.tokensPerDay ?? Infinity) || budget.runs >= (budget.runsPerHour ?? Infinity));
  return h("tr",
    h("td", h("a", { href: address("#/usage", { range, tenant: name }), "data-row": true }, name), " ",
      isSpent && badge("bad", "budget spent"), " ",
      budget?.breakerSeconds ? badge("bad", `breaker open for ${span(budget.breakerSeconds * 1000)}`) : budget?.failures > 0 && badge("warn", `${plural(budget.failures, "failure")} in a row`)),
    h("td.number.lesser", tokens(spent)),
    h("td.number.lesser", { title: doubts(spent) }, cost(spent)),
    h("td.number.minor", count(runs)),
    h("td.number.minor", count(blocks)),
    h("td", problem ?? h("div.meters", meter(budget.tokens, budget.tokensPerDay, "tokens a day"), meter(budget.runs, budget.runsPerHour, "steps an hour"))));
}

export function usagePage(main, { query: { range, tenant = "" } }) {
  if (!Object.hasOwn(RANGES, range)) range = "day";
  const [, bars, seconds] = RANGES[range];
  const [charts, budgets] = [h("div"), h("section")];
  const ranges = select("Period", "range", Object.entries(RANGES).map(([id, [label]]) => [id, label]), range);
  ranges.addEventListener("change", () => (location.hash = address("#/usage", { range: ranges.value, tenant })));
  const scope = tenant ? [h("bdi", tenant), " · ", h("a", { href: address("#/usage", { range }) }, "show everything")] : "every run and tenant";
  main.append(h("div.bar", h("h1", "Usage"), h("span.faint.grow", scope), ranges), charts, budgets);

  return async () => {
    const starts = barEdges(bars, seconds);
    const { points, tenants } = await get("/ui/usage", { edges: starts.join(), tenant });
    show(charts, [starts, points], () => Object.values(sumOf(points)).some(Boolean)
      ? h("div.charts", CHARTS.map((kind) => chart(kind, starts, seconds === DAY ? day : hour, points)))
      : empty("Nothing ran in this period", h("p", "Choose a longer one, or start a run. Tokens and cost are counted for calls that go through a ", h("a", { href: "#/manual/models" }, "model route"), ".")));
    show(budgets, tenants, () => [
      h("h2", "Tenants"),
      table(["Tenant", "Tokens.number.lesser", "Cost.number.lesser", "Runs.number.minor", "Blocks.number.minor", "Budget"], tenants.map((each) => tenantRow(each, range))),
      h("p.faint", "Budgets hold for ", h("a", { href: "#/manual/agent-step" }, "agent steps"), ", and are set under ", h("code", "[agent.budget]"), " in config.toml. What is started with ", h("code", "run"), " belongs to no tenant."),
    ]);
  };
}
