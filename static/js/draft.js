// Sends what is typed to the server's draft. Until the server has it, it is also in sessionStorage,
// so that neither a reload nor a lost connection loses it.

import { hideNotice, problemsOf, showNotice } from "./problems.js";

const DELAY = 300;
const RETRY_DELAY = 3000;

export const editor = () => document.getElementById("editor");

const storageKey = `retinue draft ${editor().dataset.user} ${editor().dataset.url}`;
const left = JSON.parse(sessionStorage.getItem(storageKey));
const unsent = new Map(left?.fields);
// Text from before a reload was typed against the revision that was shown then.
let earlierRevision = left?.revision;
// Lets the server tell this tab's typing from another's.
const writer = left?.writer ?? crypto.getRandomValues(new Uint32Array(2)).join("-");
let overwrites = false;
let sending = Promise.resolve();
let timer;
let held = 0;
let failed = false;

export const pending = (name) => unsent.get(name);
export const isStuck = () => failed;
export const hasChanges = () => unsent.size > 0 || document.getElementById("footer").dataset.changes !== "0";

const revision = () => earlierRevision ?? editor().dataset.revision;

function remember() {
  try {
    if (unsent.size) sessionStorage.setItem(storageKey, JSON.stringify({ writer, revision: revision(), fields: [...unsent] }));
    else sessionStorage.removeItem(storageKey);
  } catch {
    // Storage is full. The text is still on its way to the server.
  }
}

function post(fields, keepalive) {
  const body = new URLSearchParams(fields.map(([name, text]) => [`field:${name}`, text]));
  body.set("expected_revision", revision());
  body.set("tab", editor().dataset.tab);
  body.set("writer", writer);
  body.set("shown_at", overwrites ? Number.MAX_SAFE_INTEGER : editor().dataset.shownAt);
  document.dispatchEvent(new CustomEvent("draft:send", { detail: { body } }));
  return fetch(`${editor().dataset.url}/draft`, { method: "POST", body, keepalive, headers: { "HX-Request": "true" } });
}

async function send() {
  if (!unsent.size) return;
  const fields = [...unsent];
  const response = await post(fields);
  if (!response.ok) throw Object.assign(new Error("Refused"), { problems: await problemsOf(response) });
  const text = await response.text();
  for (const [name, value] of fields) if (unsent.get(name) === value) unsent.delete(name);
  earlierRevision = undefined;
  remember();
  if (failed) hideNotice();
  failed = overwrites = false;
  await htmx.swap({ text, target: editor(), sourceElement: editor(), swap: "none" });
  document.dispatchEvent(new CustomEvent("draft:sent", { detail: { fields: new Map(fields) } }));
  showState();
}

/** Resolves when the server has everything that was typed. */
export function flush() {
  clearTimeout(timer);
  sending = sending.catch(() => {}).then(send);
  return sending.catch((error) => {
    showFailure(error);
    throw Object.assign(error, { shown: true });
  });
}

function schedule(delay) {
  clearTimeout(timer);
  timer = setTimeout(() => (held ? schedule(DELAY) : flush().catch(() => {})), delay);
}

function showFailure({ problems: [problem] = [] }) {
  failed = true;
  const dropUnsent = (names) => {
    names.forEach((name) => unsent.delete(name));
    remember();
    failed = false;
    location.reload();
  };
  if (problem?.code === "CONFLICT") {
    const keep = () => {
      overwrites = true;
      schedule(0);
    };
    showNotice(`${problem.path}: ${problem.message}`, { "Keep this text": keep, "Use the other": () => dropUnsent([unsent.has(problem.path) ? problem.path : "yaml"]) });
  } else if (problem?.code) {
    showNotice(problem.message, { Retry: () => schedule(0), "Drop what I typed": () => dropUnsent([...unsent.keys()]) });
  } else {
    showNotice("The server can’t be reached. What you type is kept in this tab until it can.");
    schedule(RETRY_DELAY);
  }
}

/** No typing is sent while a save is under way, so that it can't land on either side of it by chance. */
export function hold() {
  held += 1;
  return () => {
    held -= 1;
    if (unsent.size) schedule(DELAY);
  };
}

export function typed(control) {
  unsent.set(control.name, control.type === "checkbox" ? String(control.checked) : control.value);
  remember();
  showState();
  schedule(DELAY);
}

function showState() {
  editor().toggleAttribute("data-unsent", unsent.size > 0);
  for (const button of document.querySelectorAll("#footer button")) button.disabled = !hasChanges();
  for (const control of editor().querySelectorAll("[data-field]")) {
    const notes = document.getElementById(control.getAttribute("aria-describedby"));
    control.ariaInvalid = notes?.querySelector("[data-error]") ? "true" : null;
  }
}

/** Make each control show what the server rendered, or what has been typed since. */
export function showValues() {
  for (const control of editor().querySelectorAll("[data-field]")) {
    const rendered = control.options
      ? (control.querySelector("[selected]") ?? control.options[0]).value
      : control.defaultValue.replace(/\r\n?/g, "\n");
    const value = unsent.get(control.name) ?? rendered;
    const whenChecked = { radio: control.value, checkbox: "true" }[control.type];
    if (whenChecked) control.checked = unsent.has(control.name) ? value === whenChecked : control.defaultChecked;
    else if (control.value !== value) control.value = value;
  }
  showState();
}

addEventListener("pagehide", () => unsent.size && post([...unsent], true).catch(() => {}));
addEventListener("beforeunload", (event) => failed && unsent.size && event.preventDefault());

showValues();
if (unsent.size) schedule(0);
