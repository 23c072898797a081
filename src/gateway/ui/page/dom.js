// Building elements. A string only ever becomes a text node.

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

function furnish(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value || value === 0) element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

// h("td.number", {title}, ...children), where the attributes may be left out.
export function h(tag, ...rest) {
  const [name, ...classes] = tag.split(".");
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  return furnish(document.createElement(name), { class: classes.join(" "), ...attributes }, rest);
}

export function svg(name, attributes, ...children) {
  return furnish(document.createElementNS("http://www.w3.org/2000/svg", name), attributes, children);
}

export const fill = (element, ...children) => element.replaceChildren(...present(children));

const sources = new WeakMap();

// Gives `parent` one child for each item. A child whose item has not changed is left alone, so a
// refresh takes away no focus, selection or open section.
export function sync(parent, items, keyOf, make) {
  const old = new Map([...parent.children].map((child) => [sources.get(child)?.key, child]));
  let refocus;
  const children = items.map((item) => {
    const [key, json] = [keyOf(item), JSON.stringify(item)];
    const earlier = old.get(key);
    if (earlier && sources.get(earlier).json === json) return earlier;
    const child = make(item);
    sources.set(child, { key, json });
    // Only a link or a summary takes the focus over. Under a key press, a new button could act.
    const place = [...(earlier?.querySelectorAll("a, summary") ?? [])].indexOf(document.activeElement);
    refocus ??= child.querySelectorAll("a, summary")[place];
    return child;
  });
  const kept = new Set(children);
  [...parent.children].filter((child) => !kept.has(child)).forEach((child) => child.remove());
  children.forEach((child, index) => {
    if (parent.children[index] !== child) parent.insertBefore(child, parent.children[index] ?? null);
  });
  refocus?.focus({ preventScroll: true });
}

// The same for one thing.
export const show = (parent, data, make) => sync(parent, [data], () => "", (each) => h("div", make(each)));

export function table(columns, rows) {
  const heading = (column) => {
    const [text, ...classes] = column.split(".");
    return h(["th", ...classes].join("."), { scope: "col" }, text);
  };
  return h("div.frame", h("table", h("thead", h("tr", columns.map(heading))), h("tbody", rows)));
}

export const empty = (title, ...advice) => h("div.empty", h("p.lead", title), advice);
export const badge = (kind, text) => h(`span.badge.${kind}`, text);
export const problem = (error) => h("p.problem", { role: "alert" }, error.message ?? error);

export function facts(pairs) {
  const known = pairs.filter(([, value]) => value || value === 0);
  return h("dl.facts", known.map(([name, value]) => h("div", h("dt", name), h("dd", value))));
}

export function select(label, name, options, chosen) {
  const option = ([value, text]) => h("option", { value: value || null, selected: value === chosen }, text);
  const element = h("select", { name, "aria-label": label }, options.map(option));
  options.forEach(([value], index) => (element.options[index].value = value));
  return element;
}

// Shows the end of a path that is too long, since that is where checkouts differ.
export const pathEnd = (path) => h("span.clip.end", { title: path }, h("bdi", { dir: "ltr" }, path));

// Calls `onsearch` as the user types. The address keeps the words, so that Back finds them.
export function searchField(label, value, onsearch) {
  return h("input.grow", { type: "search", name: "q", value, placeholder: label, "aria-label": label, oninput: ({ target }) => onsearch(target.value) });
}

// Has the page refreshed at once.
export const refreshNow = () => dispatchEvent(new Event("stale"));

// A question is about what is on the screen, so it does not outlast that.
export const cancelQuestions = () => document.querySelectorAll("dialog").forEach((dialog) => dialog.close("no"));

// A modal question. Cancel has the focus, so Enter alone does no harm.
export function ask(title, body, verb) {
  return new Promise((resolve) => {
    const close = (answer) => () => dialog.close(answer);
    const dialog = h(
      "dialog",
      { "aria-label": title, onclose: () => (dialog.remove(), resolve(dialog.returnValue === "yes")) },
      h("h2", title),
      body,
      h(
        "div.actions",
        h("button", { autofocus: true, onclick: close("no") }, verb ? "Cancel" : "Close"),
        verb && h("button.danger.solid", { onclick: close("yes") }, verb),
      ),
    );
    document.body.append(dialog);
    dialog.showModal();
  });
}

// Does one thing at a time, says so if it fails, and has the page refreshed.
export function button(text, action, { kind = "plain", label } = {}) {
  const onclick = async () => {
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    try {
      await action(element);
    } catch (error) {
      ask("That did not work", problem(error));
    }
    element.ariaBusy = null;
    refreshNow();
  };
  const element = h(`button.${kind}`, { type: "button", "aria-label": label, onclick }, text);
  return element;
}
