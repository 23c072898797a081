// A patch, with line numbers, the changed part of each line, and colours for its syntax.

import { h } from "./dom.js";
import { plural } from "./format.js";

const KEYWORDS = "and as async await break case catch class const continue def defer do done elif else enum except export extends false False fi finally fn for from func function if impl import in interface let loop match mod mut new nil None not null or package private pub public raise return self static struct switch then this throw trait true True try type use var void while with yield";
// By a file's ending, what starts a comment. Other files get no colours.
const COMMENTS = [
  [/\.(c|cc|cjs|cpp|cs|css|dart|go|h|hpp|java|js|json|jsx|kt|mjs|php|rs|scala|swift|ts|tsx|zig)$/i, String.raw`//.*|/\*.*?(?:\*/|$)`],
  [/(\.(bash|ex|nix|pl|py|r|rb|sh|tf|toml|ya?ml|zsh)|Makefile|Dockerfile)$/i, String.raw`(?<!\S)#.*`],
  [/\.(hs|lua|sql)$/i, "--.*"],
];
const PLAIN = String.raw`(?<tab>\t)|(?<hidden>\[REDACTED(?: \d+)?\])`;

function grammarFor(path) {
  const comment = COMMENTS.find(([ending]) => ending.test(path))?.[1];
  const strings = String.raw`"(?:\\.|[^"\\])*"|(?<![\w&<])'(?:\\.|[^'\\])*'`;
  const code = String.raw`|(?<comment>${comment})|(?<string>${strings})|(?<keyword>\b(?:${KEYWORDS.replaceAll(" ", "|")})\b)|(?<digits>\b\d[\w.]*)`;
  return new RegExp(PLAIN + (comment ? code : ""), "g");
}

// The part of `text` that `other` lacks, if the two have anything in common.
function changedPart(text, other) {
  let [start, end] = [1, 0];
  const shortest = Math.min(text.length, other.length);
  while (start < shortest && text[start] === other[start]) start++;
  while (start + end < shortest && text.at(-1 - end) === other.at(-1 - end)) end++;
  // Never half a word, nor half a character.
  const isJoined = (place) => /^[\w\ud800-\udfff]{2}$/.test(text.slice(place - 1, place + 1));
  while (start > 1 && isJoined(start)) start--;
  while (end > 0 && isJoined(text.length - end)) end--;
  return start + end > 1 ? [start, text.length - end] : [];
}

function coloured(text, grammar, [start = 0, end = 0]) {
  const tokens = [...text.slice(1).matchAll(grammar)].map(({ index, 0: { length }, groups }) => [index + 1, index + 1 + length, Object.keys(groups).find((kind) => groups[kind])]);
  const cuts = [...new Set([0, start, end, text.length, ...tokens.flatMap(([from, to]) => [from, to])])].sort((a, b) => a - b);
  return cuts.slice(1).map((to, index) => {
    const from = cuts[index];
    const kind = tokens.find(([first, last]) => first <= from && to <= last)?.[2];
    const piece = kind ? h(`span.${kind}`, text.slice(from, to)) : text.slice(from, to);
    return start <= from && to <= end ? h("mark", piece) : piece;
  });
}

// Where as many lines came as went, each is paired with the one that it replaced.
function partners(lines) {
  const pairs = new Map();
  for (const { index, 1: gone, 2: come } of lines.map((line) => line[0] ?? " ").join("").matchAll(/(-+)(\++)/g)) {
    if (gone.length !== come.length) continue;
    for (let old = index; old < index + gone.length; old++) pairs.set(old, lines[old + gone.length]).set(old + gone.length, lines[old]);
  }
  return pairs;
}

export function patchLines({ lines, more }, path) {
  const [grammar, pairs] = [grammarFor(path), partners(lines)];
  let [inHunk, old, now] = [false, 0, 0];
  const note = (text) => h("div.faint", h("span", text));
  const line = (text, index) => {
    const hunk = text.match(/^@@ -(\d+)\S* \+(\d+)/);
    inHunk = Boolean(hunk) || (inHunk && !text.startsWith("diff "));
    if (!inHunk) return !/^(diff|---|\+\+\+|new file|deleted file|rename) /.test(text) && note(text);
    if (hunk) [old, now] = [Number(hunk[1]), Number(hunk[2])];
    const kind = { "+": "added", "-": "removed", " ": "same" }[text[0]];
    if (!kind) return note(text);
    const number = kind === "removed" ? old++ : (kind === "same" && old++, now++);
    return h(`div.${kind}`, { "data-line": number }, h("span", coloured(text, grammar, pairs.has(index) ? changedPart(text, pairs.get(index)) : [])));
  };
  const shown = lines.map(line).filter(Boolean);
  return h("pre.patch", shown.length ? shown : note("No line changed."), more > 0 && note(`${plural(more, "more line")}, which the command line shows.`));
}
