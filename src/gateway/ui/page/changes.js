// A run's diff, and undo.

import { get, post } from "./api.js";
import { ask, badge, button, fill, h, problem, show, sync } from "./dom.js";
import { count, plural } from "./format.js";

const KINDS = { created: "good", changed: "live", moved: "idle", removed: "bad" };
// With no more files than this, each patch is open from the start.
const FEW = 5;

function patchLines({ lines, more }) {
  let inHunk = false;
  const line = (text) => {
    inHunk = text.startsWith("@@") || (inHunk && !text.startsWith("diff "));
    if (!inHunk) return !/^(diff|---|\+\+\+|new file|deleted file|rename) /.test(text) && h("div.faint", text);
    return h(`div.${{ "+": "added", "-": "removed", "@": "faint" }[text[0]] ?? "same"}`, text);
  };
  const shown = lines.map(line).filter(Boolean);
  return h("pre.patch",
    shown.length ? shown : h("div.faint", "No line changed."),
    more > 0 && h("div.faint", `${plural(more, "more line")}; ari-supervise diff --patch shows all.`));
}

function change(id, { key, path, from, change: verb, kind, note }, open) {
  const title = [
    badge(KINDS[verb], verb),
    h("span.mono", from && [h("bdi", from), " → "], h("bdi", path), kind === "folder" && "/"),
    note && h("span.faint", note),
  ];
  if (kind === "folder" || kind === "special") return h("div.line", title);
  const body = h("div");
  const ontoggle = async ({ target }) => {
    if (target.open) fill(body, await get(`/ui/runs/${id}/patch`, { key }).then(patchLines, problem));
  };
  return h("details", { open, ontoggle }, h("summary.line", { "data-row": true }, title), body);
}

// Gives the function that brings `section` up to date, and says whether more may come.
export function changeList(section, id) {
  const [list, notes] = [h("div.frame.lines"), h("div")];
  return async () => {
    const diff = await get(`/ui/runs/${id}/diff`).catch((error) => (error.status ? error : Promise.reject(error)));
    if (!section.firstChild) section.append(h("h2", "Changes"), list, notes);
    list.hidden = !diff.changes?.length;
    if (diff instanceof Error) return show(notes, diff.message, problem);
    const { changes, live, summary, flagged, kept, notKept, toolState } = diff;
    sync(list, changes.map((item) => ({ ...item, live })), (item) => item.key, (item) => change(id, item, !live && changes.length <= FEW));
    const unlisted = summary.created + summary.changed + summary.moved + summary.removed - changes.length;
    show(notes, [changes.length, summary, flagged], () => [
      flagged.map((path) => problem(`Review ${path}: a tool may run it unasked.`)),
      kept.filter(({ git }) => !git).slice(-FEW).map(({ path, command }) => h("p", "The run changed what was saved in ", h("bdi", path), " meanwhile. To print that version: ", h("code", command))),
      [
        !changes.length && (live ? "None so far." : "None."),
        unlisted > 0 && `${plural(unlisted, "more path")}; ari-supervise diff ${id} lists all.`,
        summary.git > 0 && `${plural(summary.git, "path")} in git's own folders.`,
        notKept.length > 0 && `Not kept, as their tools can rebuild them: ${notKept.join(", ")}`,
        toolState.length > 0 && `Left out, as a tool's own state: ${toolState.join(", ")}`,
      ].map((text) => text && h("p.faint", text)),
    ]);
    return live;
  };
}

function paths(title, total, items) {
  return total > 0 && [h("p", title), h("pre", items.map((item) => h("div", item)), total > items.length && `… and ${count(total - items.length)} more`)];
}

const leftAlone = ({ left, leftCount }) =>
  paths(`${plural(leftCount, "path")} left alone:`, leftCount, left.map(({ path, reason }) => [h("bdi", path), `: ${reason}`]));

// Shows what would happen, and asks, before anything is changed.
export function undoButton(id, command) {
  const undo = async () => {
    const route = `/ui/runs/${id}/undo`;
    const [plan, forced] = [await post(route, { dryRun: true }), await post(route, { dryRun: true, force: true })];
    if (!forced.count) {
      return ask("Nothing to undo", [h("p", plan.already ? "This run is undone already." : "This run left nothing that can be put back."), leftAlone(plan)]);
    }
    const force = h("input", { type: "checkbox" });
    const question = [
      h("pre", command),
      paths(`${plural(plan.count, "path")} will be as before the run:`, plan.count, plan.restored),
      leftAlone(plan),
      forced.count > plan.count && h("label", force, " Replace the newer changes too. They are kept, and undoing the undo brings them back."),
    ];
    if (!(await ask("Undo this run?", question, "Undo"))) return;
    const done = await post(route, { force: force.checked });
    ask(`Restored ${plural(done.count, "path")}`, [leftAlone(done), done.undo && [h("p", "To reverse this:"), h("pre", `ari-supervise undo ${done.undo}`)]]);
  };
  return button("Undo", undo);
}
