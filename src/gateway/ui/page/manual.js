// The manual. The gateway sends each page as parts, with elements and links of its own choosing.

import { address, get } from "./api.js";
import { empty, fill, h, refreshNow, searchField } from "./dom.js";

function build(parts) {
  const open = [h("article.prose")];
  for (const part of parts) {
    if (part === null) open.pop();
    else if (typeof part === "string") open.at(-1).append(part);
    else {
      const element = h(...part);
      open.at(-1).append(part[0] === "table" ? h("div.frame", element) : element);
      open.push(element);
    }
  }
  return open[0];
}

const anchorOf = (heading) => heading.toLowerCase().replace(/[^\p{L}\p{N} _-]/gu, "").replaceAll(" ", "-");

function results(found) {
  const hit = ({ id, title, heading, excerpt }) => h("div.hit",
    h("a", { href: address(`#/manual/${id}`, { heading: anchorOf(heading) }), "data-row": true }, title, heading && heading !== title && ` › ${heading}`),
    h("p.faint", excerpt));
  return found.length ? found.map(hit) : empty("No section has all of these words");
}

export function manualPage(main, { path: id = "README", query }) {
  let [wanted, shown, text] = [query.q ?? "", null, null];
  const [names, body] = [h("nav", { "aria-label": "Pages of the manual" }), h("div")];
  const field = searchField("Search the manual", wanted, (words) => {
    history.replaceState(history.state, "", address(`#/manual/${id}`, { q: (wanted = words) }));
    refreshNow();
  });
  main.append(h("div.split", names, h("div.manual", h("div.bar", field), body)));
  const link = (page) => h("a", { href: `#/manual/${page.id}`, "aria-current": page.id === id && "page" }, page.title);

  return async () => {
    const [words, isFirst] = [wanted.trim(), shown === null];
    if (words === shown) return;
    if (isFirst) {
      const [all, { parts }] = await Promise.all([get("/ui/docs"), get(`/ui/docs/${id}`)]);
      fill(names, all.map(link));
      text = build(parts);
    }
    fill(body, words ? results(await get("/ui/doc-search", { q: words })) : text);
    shown = words;
    if (!isFirst) return;
    names.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest", inline: "center" });
    [...text.querySelectorAll("h1, h2, h3, h4")].find((heading) => anchorOf(heading.textContent) === query.heading)?.scrollIntoView();
  };
}
