// Numbers and times as people read them.

import { h } from "./dom.js";

// How far the gateway's clock is ahead of this machine's, which can differ over a tunnel.
let skew = 0;

export const now = () => Date.now() + skew;
export const setClock = (time) => (skew = Date.parse(time) - Date.now());

export const count = (number) => number.toLocaleString("en");
export const brief = (number) => number.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });
export const plural = (number, word) => `${count(number)} ${word}${number === 1 ? "" : "s"}`;

export function money(dollars) {
  if (dollars > 0 && dollars < 0.0001) return "<$0.0001";
  const digits = dollars > 0 && dollars < 0.01 ? 4 : 2;
  return `$${dollars.toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: digits })}`;
}

// What model calls used, with what is not known of it.
export const tokens = (spent) => `${spent.estimatedCalls > 0 ? "~" : ""}${count(spent.tokens)}`;

export function cost({ costUsd, modelCalls, unpricedCalls, estimatedCalls }) {
  if (modelCalls > 0 && unpricedCalls === modelCalls) return "no price known";
  return `${unpricedCalls > 0 ? "at least " : ""}${estimatedCalls > 0 ? "~" : ""}${money(costUsd)}`;
}

export function doubts({ unpricedCalls, estimatedCalls }) {
  return [unpricedCalls > 0 && `${plural(unpricedCalls, "call")} with no price`, estimatedCalls > 0 && `${plural(estimatedCalls, "call")} estimated`].filter(Boolean).join(", ");
}

export function span(milliseconds) {
  const seconds = Math.floor(milliseconds / 1000);
  if (seconds < 1) return `${Math.max(0, milliseconds)} ms`;
  if (seconds < 60) return `${seconds} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
  return `${Math.floor(seconds / 3600)} h ${Math.floor(seconds / 60) % 60} min`;
}

export const day = (date) => date.toLocaleDateString("en", { month: "short", day: "numeric" });
export const hour = (date) => date.toTimeString().slice(0, 5);

// In local time, with the date unless that is today's.
export function moment(text) {
  const date = new Date(text);
  const isToday = date.toDateString() === new Date(now()).toDateString();
  const year = date.getFullYear() === new Date(now()).getFullYear() ? "" : `${date.getFullYear()} `;
  return h("time", { datetime: text, title: text }, isToday ? "" : `${day(date)} ${year}`, date.toTimeString().slice(0, 8));
}

function wind(element) {
  const milliseconds = (now() - Date.parse(element.dataset.time)) * element.dataset.direction;
  element.textContent = milliseconds < 1000 ? "0 s" : span(milliseconds);
  return element;
}

export const since = (time) => wind(h("span", { "data-time": time, "data-direction": 1 }));
export const until = (time) => wind(h("span", { "data-time": time, "data-direction": -1 }));
export const windClocks = () => document.querySelectorAll("[data-time]").forEach(wind);
