// Undoing a run, a turn or a path. The gateway says what would happen, and then what did.

import { post } from "./api.js";
import { ask, button, h } from "./dom.js";
import { count, plural } from "./format.js";
import { identity } from "./runs.js";

function paths(title, total, items) {
  return total > 0 && [h("p", title), h("pre", items.map((item) => h("div", item)), total > items.length && `… and ${count(total - items.length)} more`)];
}

export const withReasons = (title, total, left) => paths(title, total, left.map(({ path, reason }) => [h("bdi", path), reason && `: ${reason}`]));

const leftAlone = ({ left, leftCount }) => withReasons(`${plural(leftCount, "path")} left alone:`, leftCount, left);

// `part` narrows it to a turn, a path, or both. Nothing is changed before the operator agrees.
export function undoButton(run, { text = "Undo", subject = "this run", kind, label, ...part } = {}) {
  const undo = async () => {
    const send = (options) => post(`/ui/runs/${run.requestId}/undo`, { ...part, ...options });
    const place = location.hash;
    const [plan, forced] = [await send({ dryRun: true }), await send({ dryRun: true, force: true })];
    if (location.hash !== place) return;
    if (!plan.count && !forced.count) return void ask("Nothing can be put back", [identity(run), h("p", plan.conclusion), leftAlone(plan)]);
    const force = h("input", { type: "checkbox" });
    const turns = plan.turns?.length > 1 && h("p", `This takes back turns ${plan.turns.join(", ")}.`);
    const question = [
      identity(run),
      turns,
      paths(`${plural(plan.count, "path")} will be as before:`, plan.count, plan.restored),
      leftAlone(plan),
      forced.count > plan.count && h("label", force, " Restore what changed since, too. What that replaces is kept, and undoing the undo brings it back."),
      run.status === "running" && h("p", "The run is paused meanwhile."),
    ];
    if (!(await ask(`Undo ${subject}?`, question, "Undo"))) return;
    const done = await send({ force: force.checked });
    ask(done.count ? `Restored ${plural(done.count, "path")}` : "Nothing was restored", [
      h("p", done.conclusion),
      leftAlone(done),
      done.caveats.map((caveat) => h("p", caveat)),
      done.undo && [h("p", "To reverse this:"), h("pre", `ari-supervise undo ${done.undo}`)],
    ]);
  };
  return button(text, undo, { kind, label });
}
