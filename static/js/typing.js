// Every form that posts keeps what is typed into it, until its submit succeeds or the person drops it.
// A form needs no code for that. docs/architecture.md lists the attributes with which one can say more.

import { baseOf, describeRows, fieldsOf, keyOf, rowsOf, rowValues, same } from "./typing-fields.js";
import { keepLateKeys, snapshot } from "./typing-rows.js";
import { all, forget, forgetAll, load, setAside, store, user } from "./typing-store.js";

const FORMS = "form[hx-post]:not([data-keep=off])";
const ROWS = "(rows)"; // Rows that can be added and removed are kept together, as one field of this name.
const REOPEN = `retinue dialog ${user}`;

const dialog = document.getElementById("dialog");
const restored = new Set(); // The keys of the forms that say that they were filled again.
const savedRows = new Map(); // By key, the rows as they are saved. The page stops showing them when one is added.
const losers = new Map(); // By key and then by field, the value that the last choice on this page went against.
let dialogUrl;

const formOf = (element) => (user && element?.closest?.(FORMS)) || null;
const formsIn = (parent) => (user ? [...parent.querySelectorAll(FORMS)] : []);

export function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

export function button(label, action) {
  return Object.assign(element("button", "link", label), { type: "button", onclick: action });
}

export const quoted = (text) => Object.assign(element("pre", "text", text), { tabIndex: 0, dir: "auto" });

function placeOf(form) {
  const title = form.querySelector("h2")?.textContent ?? form.ariaLabel ?? document.title.replace(/ · Retinue$/, "");
  return { title, page: location.pathname + location.search };
}

function allFields(form) {
  const fields = fieldsOf(form);
  const rows = rowsOf(form);
  const saved = savedRows.get(keyOf(form));
  if (!rows || !saved) return fields;
  const set = (values) => {
    rows.inert = true;
    htmx.ajax("POST", rows.dataset.rows, { source: rows, target: rows, rowValues: values });
  };
  return fields.set(ROWS, { control: rows, value: rowValues(rows), saved: saved.values, describe: () => saved.text, set });
}

/** Note the field of that name, and any other that differs from what the server drew. */
function remember(form, changedName) {
  const key = keyOf(form);
  const record = load(key) ?? { ...placeOf(form), base: baseOf(form), fields: {} };
  for (const [name, { value, saved, label, secret }] of allFields(form)) {
    const kept = record.fields[name];
    if (kept && name !== changedName) continue;
    const was = kept?.was ?? saved;
    if (same(value, was)) delete record.fields[name];
    else record.fields[name] = { value, was, label, secret };
  }
  store(key, record);
  // Otherwise the browser fills it too, after Back, and knows nothing of revisions.
  form.setAttribute("autocomplete", "off");
  showNotes(form);
  form.dispatchEvent(new Event("typing:kept", { bubbles: true }));
}

/** The fields in which the kept text would replace something that was saved after the typing began. */
function overlapsOf(form) {
  const record = load(keyOf(form));
  // A form that is all rows sends its own revision back with them, so the server shows the conflict.
  // The server also merges what is typed into a draft.
  if (!record || rowsOf(form) === form || form.dataset.draft) return [];
  // A choice that redraws the form changes what the other fields begin with, though nobody saved.
  if (form.querySelector("select[hx-get]") && same(record.base, baseOf(form))) return [];
  return [...allFields(form)].filter(([name, { saved }]) => {
    const kept = record.fields[name];
    return kept && !same(saved, kept.was) && !same(saved, kept.value);
  });
}

/** The `expected_…` values to send. They stay those that the text was typed against until each overlap is settled. */
const expectationsOf = (form) => (overlapsOf(form).length ? load(keyOf(form)).base : baseOf(form));

function setLoserAside(form, name, value) {
  const key = keyOf(form);
  const { label, secret } = allFields(form).get(name);
  const isSecret = secret || load(key)?.fields[name]?.secret || losers.get(key)?.get(name)?.isSecret;
  losers.set(key, (losers.get(key) ?? new Map()).set(name, { value, isSecret }));
  if (!isSecret && value !== "") setAside(key, { ...placeOf(form), fields: { [name]: { value, label } } });
}

function loserNote(form, name, { value, isSecret }) {
  const putBack = () => {
    const field = allFields(form).get(name);
    setLoserAside(form, name, field.value);
    field.set(value);
    remember(form, name);
  };
  const where = isSecret ? "until you leave this page" : "in Settings → Account";
  return element("p", "hint not-kept", `The text that was not kept stays ${where}. `, button("Put back", putBack));
}

function overlapNote(form, name, field) {
  const key = keyOf(form);
  const settle = (keepsMine) => () => {
    const record = load(key);
    setLoserAside(form, name, keepsMine ? field.saved : record.fields[name].value);
    if (keepsMine) record.fields[name].was = field.saved;
    else delete record.fields[name];
    store(key, record);
    if (!keepsMine) field.set(field.saved);
    showNotes(form);
    form.dispatchEvent(new Event("typing:kept", { bubbles: true }));
  };
  const text = quoted(field.describe() || "(nothing)");
  const choices = element("div", "actions", button("Keep mine", settle(true)), button("Use this instead", settle(false)));
  return element("div", "overlap", element("p", "note warning", "This was saved after you began to type:"), text, choices);
}

function showNotes(form) {
  if (form.dataset.draft) return;
  const key = keyOf(form);
  if (!load(key)) restored.delete(key);
  form.querySelectorAll(".overlap, .not-kept").forEach((note) => note.remove());
  const show = ({ control }, note) => (control.closest(".field, .choice") ?? control).after(note);
  for (const [name, loser] of losers.get(key) ?? []) {
    const field = allFields(form).get(name);
    if (field) show(field, loserNote(form, name, loser));
  }
  for (const [name, field] of overlapsOf(form)) show(field, overlapNote(form, name, field));
  const shown = form.querySelector(".restored");
  if (!restored.has(key)) return shown?.remove();
  if (shown) return;
  const note = element("p", "restored", "What you had typed here is restored. ", button("Drop it", () => drop(form)));
  const body = form.querySelector(".dialog-body") ?? form;
  if (body.matches(".stack:not(.card)")) body.prepend(note);
  else body.append(note);
}

/** With `isNews`, the form says so if anything had to be put back. */
function restore(form, isNews, hasSavedRows) {
  const key = keyOf(form);
  const rows = rowsOf(form);
  if (rows && hasSavedRows) savedRows.set(key, { values: rowValues(rows, true), text: describeRows(rows) });
  const record = load(key);
  if (!record) return;
  for (const [name, field] of allFields(form)) {
    const kept = record.fields[name];
    if (!kept || (name === ROWS && !hasSavedRows)) continue;
    if (isNews && !same(field.value, kept.value)) restored.add(key);
    // Rows that a morph has drawn may hold the right values in boxes that it reused, and are still drawn again.
    if (!same(name === ROWS ? field.saved : field.value, kept.value)) field.set(kept.value);
  }
  showNotes(form);
  form.dispatchEvent(new Event("typing:kept", { bubbles: true }));
}

/** Get the form from the server again, as it is now. What is kept goes back into it. */
async function redraw(form) {
  if (dialog.contains(form)) return dialogUrl ? htmx.ajax("GET", dialogUrl, "#dialog") : form.reset();
  const response = await fetch(location.href).catch(() => null);
  const page = new DOMParser().parseFromString(response?.ok ? await response.text() : "", "text/html");
  const fresh = formsIn(page).find((other) => keyOf(other) === keyOf(form));
  if (!fresh) return location.reload();
  const { id, selectionStart, selectionEnd } = document.activeElement;
  form.replaceWith(fresh);
  htmx.process(fresh);
  restore(fresh, true, true);
  const focused = document.getElementById(id);
  focused?.focus();
  if (Number.isInteger(selectionStart)) focused?.setSelectionRange(selectionStart, selectionEnd);
}

function drop(form) {
  forget(keyOf(form));
  showNotes(form);
  if (dialog.contains(form) || rowsOf(form)) return redraw(form);
  form.reset();
  [...fieldsOf(form).values()][0]?.control.focus();
}

/** After a conflict, give the form a way on that keeps its text. */
export function offerRedraw(form, problems) {
  if (!formOf(form) || !Object.keys(baseOf(form)).length) return;
  const isTyped = load(keyOf(form));
  if (!isTyped && !form.dataset.draft) return;
  // A conflict at a field is about what it holds, such as a name that is taken.
  if (!problems.some(({ code, path }) => code === "CONFLICT" && !fieldsOf(form).has(path))) return;
  const note = [...form.querySelectorAll("[data-problem]")].at(-1);
  if (form.querySelector(".overlap")) note.textContent = "This has changed since you began. Choose which text to keep, then save again.";
  else note.append(button(isTyped ? "Load it again, with what I typed" : "Load it again", () => redraw(form)));
}

// Not on `change`, which also comes as a box is left: redrawing the notes then would swallow a click on one of them.
document.addEventListener("input", ({ target }) => {
  const form = formOf(target);
  if (form && target.name) remember(form, target.closest("[data-rows]") ? ROWS : target.name);
});

document.addEventListener(
  "click",
  ({ target }) => {
    const form = formOf(target.closest("[data-drop]"));
    if (form) forget(keyOf(form));
  },
  { capture: true },
);

document.addEventListener("htmx:config:request", (event) => {
  const { ctx } = event.detail;
  if (ctx.sourceElement.matches("[data-sign-out]") && !mayForgetAll()) event.preventDefault();
  const form = formOf(ctx.sourceElement);
  if (!form) return;
  const { body, action } = ctx.request;
  ctx.typing = { key: keyOf(form) };
  if (ctx.rowValues) {
    new Set(body.keys()).forEach((name) => body.delete(name));
    ctx.rowValues.forEach(([name, value]) => body.append(name, value));
  }
  if (rowsOf(form) && !ctx.rowValues) ctx.typing.rows = snapshot(rowsOf(form));
  const submitter = form.querySelector("[data-submit]") ?? form;
  if (ctx.sourceElement !== submitter || action !== submitter.getAttribute("hx-post")) return;
  ctx.typing.sent = structuredClone(load(ctx.typing.key)?.fields ?? {});
  for (const [name, value] of Object.entries(expectationsOf(form))) body.set(name, value);
});

// This comes after every script has set its own `ctx.fetch`.
document.addEventListener("htmx:before:request", ({ detail: { ctx } }) => {
  const form = formOf(ctx.sourceElement);
  if (ctx.typing?.rows && form) ctx.typing.placeLateKeys = keepLateKeys(ctx, rowsOf(form), ctx.typing.rows);
});

// What was typed while the request was under way has not been sent, and stays.
document.addEventListener("htmx:before:response", ({ detail: { ctx } }) => {
  if (ctx.response.status >= 400) return;
  if (ctx.sourceElement.matches("[data-sign-out]")) forgetAll();
  const record = ctx.typing?.sent && load(ctx.typing.key);
  if (!record) return;
  for (const [name, { value }] of Object.entries(ctx.typing.sent)) {
    if (same(record.fields[name]?.value, value)) delete record.fields[name];
  }
  store(ctx.typing.key, record);
  restored.delete(ctx.typing.key);
  losers.delete(ctx.typing.key);
  formOf(ctx.sourceElement)?.querySelector(".restored")?.remove();
});

document.addEventListener("htmx:after:swap", ({ detail: { ctx } }) => {
  const target = ctx.hx?.retarget ? document.querySelector(ctx.hx.retarget) : ctx.target;
  if (target === dialog && !ctx.typing) dialogUrl = ctx.request?.method === "GET" ? ctx.request.action : undefined;
  for (const form of formsIn(document)) {
    const isOwn = ctx.typing?.key === keyOf(form);
    const rows = rowsOf(form);
    const hasNewRows = Boolean(rows && ctx.swap !== "none" && target?.contains?.(rows));
    if (hasNewRows) rows.inert = false;
    if (hasNewRows && isOwn) ctx.typing.placeLateKeys?.(rows);
    if (hasNewRows && isOwn) remember(form, ROWS);
    if (isOwn || target?.contains?.(form)) restore(form, !isOwn, hasNewRows && !isOwn);
  }
});

/** Whoever signs out may be leaving the computer to someone else, so nothing of theirs stays in its storage. */
function mayForgetAll() {
  const titles = [...new Set(all().map(([, record]) => record.title))];
  return !titles.length || confirm(`Signing out drops what you have typed and not sent, in: ${titles.join(", ")}.`);
}

// A dialog that holds typing opens again after a reload.
addEventListener("pagehide", () => {
  const holdsTyping = dialog.open && dialogUrl && formsIn(dialog).some((form) => load(keyOf(form)));
  if (holdsTyping) sessionStorage.setItem(REOPEN, JSON.stringify({ page: location.href, url: dialogUrl }));
});

/** On a slow connection, typing can begin before the scripts have come. After Back, the browser filled the boxes. */
function wasTypedEarly(form) {
  if (performance.getEntriesByType("navigation")[0]?.type === "back_forward") return false;
  const boxes = [...fieldsOf(form).values()].filter(({ control }) => ["text", "textarea"].includes(control.type));
  return boxes.some(({ value, saved }) => value !== saved);
}

// By then htmx has started, and the page's own scripts listen.
document.addEventListener("DOMContentLoaded", () => {
  htmx.process(document.body);
  for (const form of formsIn(document)) {
    const isEarly = wasTypedEarly(form);
    restore(form, true, true);
    if (isEarly) remember(form);
  }
  const left = JSON.parse(sessionStorage.getItem(REOPEN));
  sessionStorage.removeItem(REOPEN);
  if (left?.page === location.href) htmx.ajax("GET", left.url, "#dialog");
});
