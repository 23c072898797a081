// What `show` prints: each turn's commands, hosts, denials, cost and changes.

import { get } from "./api.js";
import { changeList, foldable, refreshOpen } from "./changes.js";
import { button, h, problem, show, sync } from "./dom.js";
import { cost, count, moment, plural, tokens } from "./format.js";
import { undoButton } from "./undo.js";

function entry({ at, kind, text, started, count: more }) {
  const label = { command: "ran", event: "" }[kind] ?? kind;
  const rest = more > 0 && (kind === "denied"
    ? h("div.faint", `and ${count(more)} more like it`)
    : h("details", h("summary.faint", `started ${plural(more, "command")}`), h("pre", started.join("\n"), more > started.length && `\n… and ${count(more - started.length)} more`)));
  return h("div.entry", h("span.faint.lesser", moment(at)), h(kind === "denied" ? "span.warn" : "span.faint", label), h("div.mono", h("bdi", text), rest));
}

function gist({ changes, entries, more, ...spent }) {
  return [
    entries.length + more > 0 && plural(entries.length + more, "step"),
    changes.total > 0 && `${plural(changes.total, "path")} changed`,
    changes.git > 0 && "git changed",
    spent.modelCalls > 0 && `${tokens(spent)} tokens, ${cost(spent)}`,
  ].filter(Boolean).join(" · ");
}

// A turn keeps its element as it grows, so that what is open in it stays open.
function turnView({ run, canAct }, number, isOpen, showMore) {
  const [summary, steps, notes, actions] = [h("span.grow"), h("div"), h("div"), h("div")];
  const changes = number && changeList({ run, turn: number, canUndo: canAct });
  const element = foldable("details.turn", isOpen, summary, h("div.body", notes, steps, changes?.element, actions), async () => changes?.update());
  const draw = (turn, hasLater) => {
    show(summary, [turn.title, gist(turn)], ([title, told]) => [h("strong", title), " ", h("span.faint", told)]);
    sync(steps, turn.entries, ({ id }) => id, entry);
    show(notes, [turn.more, turn.leftOut], ([more, leftOut]) => [
      more > 0 && h("div.bar", button("Show more", showMore), h("span.faint", plural(more, "earlier step"))),
      Object.entries(leftOut).map(([program, times]) => h("p.faint", `The record was full, and only counted ${program} ×${count(times)}.`)),
    ]);
    show(actions, [turn.undone, hasLater], () => canAct && number && !turn.undone && h("div.bar",
      undoButton(run, { turn: number, only: true, text: "Undo this turn", subject: `turn ${number}` }),
      hasLater && undoButton(run, { turn: number, text: "Go back to before it", subject: `turn ${number} and all after it` })));
  };
  return { element, draw };
}

export function timeline(scope) {
  const [list, ending, views] = [h("div.frame.lines", { hidden: true }), h("div"), new Map()];
  let limit;
  const showMore = () => ((limit = 4 * (limit ?? 100)), update());
  const update = async () => {
    const { turns, afterwards, record, notes } = await get(`/ui/runs/${scope.run.requestId}/timeline`, { limit });
    const earlier = [...list.children];
    const last = turns.findLast(({ number, undone }) => number && !undone)?.number;
    sync(list, turns.map(({ number }) => number), String, (number) => {
      // The changes of a run's only turn are under Changes already.
      const isOpen = !number || (scope.run.status === "running" ? number === last : turns.filter((turn) => turn.number).length > 1 && number === last);
      return views.set(number, turnView(scope, number, isOpen, showMore)).get(number).element;
    });
    turns.forEach((turn) => views.get(turn.number).draw(turn, turn.number < last));
    list.hidden = !turns.length;
    show(ending, [afterwards, record, notes, turns.length], () => [
      !turns.length && h("p.faint", "Nothing is on record."),
      afterwards.length > 0 && [h("p", "After the run"), afterwards.map(entry)],
      record === "changed" && problem("This run's record was changed after the run: it differs from the digest in the chain."),
      notes.map((note) => h("p.faint", note)),
    ]);
    await refreshOpen(earlier.filter((element) => element.isConnected));
  };
  return { element: h("div", list, ending), update };
}
