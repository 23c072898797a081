// A desktop notification for what begins to wait while the operator looks elsewhere.

import { button, h } from "./dom.js";

const WANTED = "notify";
let known = new Set();

const isOn = () => localStorage.getItem(WANTED) !== null && window.Notification?.permission === "granted";

export function notify(waiting) {
  const fresh = waiting.filter(({ id }) => !known.has(id));
  known = new Set(waiting.map(({ id }) => id));
  if (!isOn() || document.hasFocus()) return;
  for (const { id, tool, question } of fresh) {
    // With the id as its tag, several tabs make one notification.
    const note = new Notification("ari-supervise waits for you", { tag: id, body: question ? `${question.kind} ${question.subject}` : tool });
    note.onclick = () => (focus(), (location.hash = "#/approvals"), note.close());
  }
}

export function notifyButton() {
  if (!window.Notification) return h("span");
  const text = () => `Notifications: ${isOn() ? "on" : "off"}`;
  return button(text(), async (element) => {
    if (isOn()) localStorage.removeItem(WANTED);
    else if ((await Notification.requestPermission()) === "granted") localStorage.setItem(WANTED, "");
    else throw new Error("The browser does not let this page notify you. Allow that in its settings for this site.");
    element.textContent = text();
  });
}
