// The diff of a run or of a turn, folded as the command line folds it.

import { get, keepRefusal } from "./api.js";
import { badge, button, h, problem, show, sync } from "./dom.js";
import { plural } from "./format.js";
import { patchLines } from "./patch.js";
import { undoButton } from "./undo.js";

const KINDS = { created: "good", changed: "live", moved: "idle", removed: "bad", git: "warn", packages: "idle" };
// With no more lines than this, each patch is open from the start.
const FEW = 5;

// A `details` whose content `update` fills, when it opens and each time that `refreshOpen` finds it open.
const updaters = new WeakMap();

export function foldable(tag, isOpen, summary, body, update) {
  const ontoggle = () => element.open && update().catch((error) => show(body, error.message, problem));
  const element = h(tag, { open: isOpen, ontoggle }, h("summary.line", { "data-row": true }, summary), body);
  updaters.set(element, update);
  return element;
}

export async function refreshOpen(elements) {
  for (const element of elements) if (element?.open) await updaters.get(element)();
}

function title({ line, item, inside, folder, told }) {
  if (line !== "path") return [badge(KINDS[line], line), h("span.mono", h("bdi", folder), "/"), h("span.faint", told)];
  const { path, from, change, kind, note } = item;
  return [
    badge(KINDS[change], change),
    h("span.mono", from && [h("bdi", from), " → "], h("bdi", path), kind === "folder" && "/"),
    h("span.faint", [note, inside > 0 && `with ${plural(inside, "path")} in it`].filter(Boolean).join(", ")),
  ];
}

function change(scope, line, isOpen) {
  const { run, turn, canUndo } = scope;
  const { key, item, inside } = line;
  const undo = canUndo && item && !item.git &&
    undoButton(run, { turn, only: true, key, kind: "quiet", subject: turn ? `this path in turn ${turn}` : "this path", label: `Undo ${item.path}` });
  if (!item || inside > 0) {
    const { element, update } = changeList({ ...scope, key });
    return h("div.change", foldable("details", false, title(line), element, update), undo);
  }
  if (item.git || item.kind === "folder" || item.kind === "special") return h("div.change", h("div.line", title(line)), undo);
  const body = h("div");
  const update = async () => {
    const patch = await get(`/ui/runs/${run.requestId}/patch`, { turn, key }).catch(keepRefusal);
    show(body, patch.message ?? patch, () => (patch.lines ? patchLines(patch, item.path) : problem(patch)));
  };
  return h("div.change", foldable("details", isOpen, title(line), body, update), undo);
}

function remarks({ changes, live, flagged, omissions: { kept, notKept, toolState } }) {
  return [
    flagged.map(({ path, reason }) => problem(`Review ${path}: ${reason}.`)),
    kept.filter(({ git }) => !git).slice(-FEW).map(({ path, command }) => h("p", "The run changed what was saved in ", h("bdi", path), " meanwhile. To print that version: ", h("code", command))),
    [
      !changes.length && (live ? "None so far." : "None."),
      notKept.length > 0 && `Not kept, as their tools can rebuild them: ${notKept.join(", ")}`,
      toolState.length > 0 && `Left out, as a tool's own state: ${toolState.join(", ")}`,
    ].map((text) => text && h("p.faint", text)),
  ];
}

// With a `key`, the paths that one folded line stands for. `update` says whether more may come.
export function changeList(scope) {
  const { run, turn, key } = scope;
  const [list, notes] = [h(key ? "div.lines" : "div.frame.lines", { hidden: true }), h("div")];
  let limit;
  const update = async () => {
    const diff = await get(`/ui/runs/${run.requestId}/diff`, { turn, key, limit }).catch(keepRefusal);
    list.hidden = !diff.changes?.length;
    if (diff instanceof Error) return show(notes, diff.message, problem);
    const { changes, more, live } = diff;
    const earlier = new Set(list.children);
    sync(list, changes, (line) => line.key + line.line, (line) => change(scope, line, !live && !key && changes.length <= FEW));
    const showMore = () => ((limit = 2 * changes.length), update());
    show(notes, { ...diff, changes: changes.length }, () => [more > 0 && h("div.bar", button("Show more", showMore), h("span.faint", plural(more, "more line"))), !key && remarks(diff)]);
    await refreshOpen([...list.children].filter((child) => earlier.has(child)).map((child) => child.querySelector("details")));
    return live;
  };
  return { element: h("div", list, notes), update };
}
