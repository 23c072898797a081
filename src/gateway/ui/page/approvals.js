// The tool calls and the runs' questions that wait for a person, and what became of earlier ones.

import { get, keepRefusal, post } from "./api.js";
import { badge, button, empty, fill, h, problem, show, sync } from "./dom.js";
import { count, moment, now, until } from "./format.js";
import { notifyButton } from "./notify.js";
import { patchLines } from "./patch.js";

// A card takes no click for this long after it has come or moved, so that a click meant for
// another never lands on it.
const SETTLING = 800;
// What waits is on record a moment before it is listed, and its outcome a moment after it has gone.
const RECORDING = 3000;
const OUTCOMES = {
  approved: ["good", "approved"],
  denied: ["bad", "denied"],
  failed: ["bad", "refused"],
  lapsed: ["warn", "expired", "Nobody answered in time, so it was refused."],
  withdrawn: ["idle", "withdrawn", "Whoever asked has ended, or has taken it back."],
  unknown: ["idle", "unanswered", "Whoever asked was killed, or is suspended."],
};

function callParts({ id, tool, tier, caller, isOwn, requestedAt }, exact) {
  const reason = h("input.grow", { placeholder: "Reason (optional)", "aria-label": "Reason", maxlength: 1000 });
  const decide = (verb) => () => post(`/api/approvals/${id}/${verb}`, reason.value ? { reason: reason.value } : {});
  return {
    heading: [h("h2.mono", tool), badge("warn", tier)],
    body: [
      h("p.faint", "for ", h("bdi", caller.agent), " of the tenant ", h("bdi", caller.tenant), `, ${caller.trust} trust · asked at `, moment(requestedAt), ` · ${id}`),
      exact.lines && h("pre.arguments", exact.lines.join("\n")),
    ],
    controls: isOwn
      ? h("p", "This call was made in your name, and no caller decides its own. Use another operator's token, or ", h("code.whole", `ari-supervise approve ${id}`), " or ", h("code.whole", `ari-supervise deny ${id}`), ".")
      : [reason, button("Deny", decide("deny"), { kind: "danger" }), button("Approve once", decide("approve"), { kind: "solid" })],
  };
}

function questionParts({ id, run, workspace, question: { kind, subject, answers }, detail, labels, requestedAt }, exact) {
  const answer = (word, index) =>
    button(labels[index], () => post(`/api/questions/${id}/answer`, { answer: word }), { kind: word === "no" ? "danger" : index ? "plain" : "solid" });
  return {
    heading: [h("h2.mono", kind, " ", h("bdi", subject)), badge("live", "question")],
    body: [
      h("p.faint", "from the run ", h("a.mono", { href: `#/runs/${run}` }, run), " in ", h("bdi", workspace), " · asked at ", moment(requestedAt), ` · ${id}`),
      detail.map((line) => h("p", line)),
      exact.lines?.length > 0 && patchLines(exact, subject),
    ],
    controls: [h("span.grow.lesser", "Allow it?"), answers.map(answer)],
  };
}

async function card(waiting, canAct) {
  const hasMore = !waiting.question || waiting.question.diff !== null;
  const exact = hasMore ? await get(`/ui/approvals/${waiting.id}`).catch(keepRefusal) : { lines: [] };
  const { heading, body, controls } = (waiting.question ? questionParts : callParts)(waiting, exact);
  const clock = h("span.faint");
  const element = h("article.card.approval", { tabindex: -1, "data-row": true },
    h("div.bar.heading", heading, h("span.grow"), clock),
    body,
    exact.lines ? canAct && h("div.bar", controls) : problem(exact));
  let [place, timer] = [null, null];
  const arm = (isArmed) => element.querySelectorAll("button").forEach((control) => (control.disabled = !isArmed));
  const update = ({ expiresAt }) => {
    fill(clock, "lapses in ", until(expiresAt));
    if (place === element.offsetTop) return;
    place = element.offsetTop;
    arm(false);
    clearTimeout(timer);
    timer = setTimeout(arm, SETTLING, true);
  };
  return { element, update };
}

function outcomeOf({ outcome, answer, by, reason }) {
  const [kind, word, why] = OUTCOMES[outcome ?? "unknown"];
  const who = by && `${outcome === "failed" ? "Approved by" : "By"} ${by}${answer && outcome !== "denied" ? ` (${answer})` : ""}`;
  return [badge(kind, word), why ?? [who, reason].filter(Boolean).join(outcome === "failed" ? ", but " : ": ")];
}

function decision(decided) {
  const { what, about, run, at } = decided;
  const [mark, why] = outcomeOf(decided);
  return h("div.line", mark,
    h("div.grow", h("p.mono", what, " ", h("bdi", about)), h("p.faint", h("bdi", why), run && [" · ", h("a", { href: `#/runs/${run}` }, "the run")])),
    h("span.faint.lesser", moment(at)));
}

function nothingWaits() {
  return empty("Nothing waits for you",
    h("p", "A call of a ", h("a", { href: "#/manual/tools" }, "DESTRUCTIVE or ADMIN tool"), " stops here, and so does a ",
      h("a", { href: "#/manual/asking" }, "run's question"), " about a host or a file, until you decide or its time runs out."));
}

export function approvalsPage(main, { status: { canAct } }) {
  const [cards, listedAt] = [new Map(), new Map()];
  const [total, latest, list, advice, earlier] = [h("span.faint.grow"), h("div.latest.clip", { role: "status" }), h("div"), h("div"), h("div.frame.lines.decided")];
  const decided = h("section", { hidden: true }, h("h2", "Decided"), earlier, h("p", h("a", { href: "#/audit?q=approval_" }, "Earlier calls"), " and ", h("a", { href: "#/audit?q=question_" }, "questions"), " are in the audit chain."));
  main.append(h("div.bar", h("h1", "Approvals"), total, notifyButton()), latest, list, advice, decided);

  return async ({ approvals }) => {
    const all = await get("/ui/decisions");
    const waiting = approvals.filter(({ id }) => !all.some((each) => each.id === id && each.outcome));
    for (const each of waiting) {
      listedAt.set(each.id, now());
      if (!cards.has(each.id)) cards.set(each.id, await card(each, canAct));
    }
    const isOver = ({ id, outcome, at }) => outcome || now() - (listedAt.get(id) ?? Date.parse(at)) > RECORDING;
    const over = all.filter(isOver);
    const ids = waiting.map(({ id }) => id);
    [...cards.keys()].filter((id) => !ids.includes(id)).forEach((id) => cards.delete(id));
    sync(list, ids, String, (id) => cards.get(id).element);
    waiting.forEach((each) => cards.get(each.id).update(each));
    total.textContent = waiting.length ? `${count(waiting.length)} waiting` : "";
    show(advice, waiting.length > 0, (any) => !any && nothingWaits());
    // The list of the decided may be far below.
    show(latest, over.find(({ id }) => listedAt.has(id)) ?? null, (last) => last && [outcomeOf(last)[0], " ", h("bdi.mono", `${last.what} ${last.about}`)]);
    sync(earlier, over, ({ id }) => id, decision);
    decided.hidden = !over.length;
  };
}
