// Each profile's rules, and what `profile explain` says of it.

import { address, get } from "./api.js";
import { badge, fill, h, problem, select, show, sync, table } from "./dom.js";

// What a run may do comes first, and how its tool is set up last.
const ORDER = ["files", "network", "models", "limits", "env", "command"];

// An answer goes as soon as its question changes.
function explainer(name) {
  const answer = h("div", { role: "status" });
  let asked = 0;
  const forget = () => (fill(answer), ++asked);
  const onsubmit = async (event) => {
    event.preventDefault();
    const [mine, question] = [forget(), Object.fromEntries(new FormData(event.target))];
    const say = ({ allowed, reason, target, workspace }) => [
      h("p", badge(allowed ? "good" : "bad", allowed ? "yes" : "no"), " ", reason),
      h("p.faint", question.access, " ", h("code", target), ", for a run in ", h("bdi", workspace)),
    ];
    const said = await get("/ui/explain", { name, ...question }).then(say, problem);
    if (mine === asked) fill(answer, said);
  };
  return h("form.card", { onsubmit, oninput: forget },
    h("div.bar",
      h("span", "May a run"),
      select("Access", "access", [["read", "read"], ["write", "write"], ["connect", "connect to"]]),
      h("input.grow.mono", { name: "target", required: true, placeholder: "a path, or HOST[:PORT]", "aria-label": "Path or host" }),
      h("button.solid", "Explain")),
    answer);
}

// A row for each key and the profile that set it. The profile's own come before those that it inherits.
function ruleTable(rules, name) {
  const groups = [];
  for (const { key, from, value } of rules) {
    if (groups.at(-1)?.key !== key || groups.at(-1).from !== from) groups.push({ key, from, values: [] });
    groups.at(-1).values.push(typeof value === "string" && value ? value : JSON.stringify(value));
  }
  const rank = ({ key }) => ORDER.indexOf(key.split(".")[0]);
  groups.sort((a, b) => (b.from === name) - (a.from === name) || rank(a) - rank(b));
  const row = ({ key, from, values }) => h("tr", h("td.mono.key", key), h("td.values", values.map((value) => [h("code", value), " "])), h("td.faint.from", from));
  return h("div.stacked", table(["Key", "Rules", "From"], groups.map(row)));
}

export function profilesPage(main, { query: { name = "default" }, status: { canAct } }) {
  const [names, heading, form, body] = [h("nav", { "aria-label": "Profiles" }), h("div"), canAct && explainer(name), h("div")];
  main.append(h("div.split", names, h("div", heading, form, body)));
  const link = (each) => h("span", h("a", { href: address("#/profiles", { name: each.name }), "aria-current": each.name === name && "page", "data-row": true },
    each.name, each.isBroken && [" ", badge("bad", "broken")]));
  let hasShownRules = false;

  return async () => {
    const all = await get("/ui/profiles");
    const from = all.find((each) => each.name === name)?.from;
    const profile = from ? await get("/ui/profile", { name }) : { problem: ["No profile has that name."] };
    const isFirst = !names.children.length;
    sync(names, all, (each) => each.name, link);
    if (isFirst) names.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest", inline: "center" });
    show(heading, [from], () => h("div.bar", h("h1", "Profile ", h("span.mono", name)), h("span.faint.grow", from), h("a", { href: "#/manual/profiles" }, "What the keys mean")));
    show(body, profile, ({ rules, problem: lines }) => {
      // An answer was for the rules as they were.
      if (form && hasShownRules) form.dispatchEvent(new Event("input"));
      hasShownRules = true;
      return lines ? h("pre.problem", { role: "alert" }, lines.join("\n")) : ruleTable(rules, name);
    });
    if (form) form.hidden = Boolean(profile.problem);
  };
}
