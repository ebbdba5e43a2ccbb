// Sends the typing of a form with `data-draft` to its draft on the server. Until the server has it, typing.js keeps it.

import { movedCaret } from "./caret.js";
import { clearProblems, problemsOf } from "./problems.js";
import { button, element, quoted } from "./typing.js";
import { baseOf, fieldsOf, keyOf, same } from "./typing-fields.js";
import { load, store } from "./typing-store.js";

const DELAY = 300;
const RETRY_DELAY = 3000;

const draftForm = () => document.querySelector("form[data-draft]");
const unsent = () => load(keyOf(draftForm()));

let sending = Promise.resolve();
let timer;
let failure = "";
let isSaving = false;
let merges = 0; // How often another tab's lines have been put into the boxes.
// What the server asks about lines that another tab has changed too: `{ hash, overlaps }`, with a list for each field.
let question = null;
const chosen = new Map(); // The side to keep, for each of those overlaps that has been answered.

const overlapsAsked = () => Object.values(question?.overlaps ?? {}).flat();

function showStatus() {
  const isChanged = draftForm().hasAttribute("data-changed");
  const kept = isChanged ? "Unsaved changes, kept in your draft" : "No changes";
  const text = unsent() ? `Unsaved changes${failure && `, kept only in this browser. ${failure}`}` : kept;
  const status = document.getElementById("draft-status");
  if (status.textContent !== text) status.textContent = text;
  draftForm().querySelector("[data-discard]").disabled = !isChanged && !unsent();
}

const refusal = (problems) => Object.assign(new Error("Refused"), { problems });

function overlapNote(overlap) {
  const choose = (side) => () => {
    chosen.set(overlap, side);
    showQuestion();
    if (chosen.size === overlapsAsked().length) flush().catch(() => {});
  };
  const lines = (text) => quoted(text.replace(/\n$/, "") || "(no lines)");
  return element(
    "div",
    "overlap",
    element("p", "note warning", `Another tab has changed the same lines, at line ${overlap.line}, to:`),
    lines(overlap.other),
    element("p", "hint", "In this tab they are:"),
    lines(overlap.mine),
    element("div", "actions", button("Keep mine", choose("mine")), button("Use the other tab’s", choose("saved"))),
  );
}

function showQuestion() {
  const form = draftForm();
  form.querySelectorAll(".overlap").forEach((note) => note.remove());
  for (const [name, overlaps] of Object.entries(question?.overlaps ?? {})) {
    const open = overlaps.filter((overlap) => !chosen.has(overlap));
    fieldsOf(form).get(name).control.closest(".field").after(...open.map(overlapNote));
  }
}

/** The same question is not drawn again, which would swallow a click on it. */
function ask(next) {
  if (same(question, next) && chosen.size < overlapsAsked().length) return;
  if (question && !next) clearProblems(draftForm());
  question = next;
  chosen.clear();
  showQuestion();
}

function showMerged(control, text) {
  const { value, selectionStart, selectionEnd, scrollTop } = control;
  control.value = text;
  control.setSelectionRange(movedCaret(value, selectionStart, text), movedCaret(value, selectionEnd, text));
  control.scrollTop = scrollTop;
}

/** What the server has taken is what the boxes start from, and is no longer kept in the browser. */
function noteSent(form, fields, sentHash, { hash, changed, merged }) {
  form.toggleAttribute("data-changed", changed.length > 0);
  if (changed.some((name) => name in merged)) merges += 1;
  const record = unsent() ?? { fields: {} };
  let isBehind = false;
  for (const [name, { control, value, label }] of fields) {
    if (control.value === value) {
      if (name in merged) showMerged(control, merged[name]);
      control.defaultValue = control.value;
      delete record.fields[name];
    } else {
      control.defaultValue = value;
      record.fields[name] = { value: control.value, was: value, label };
      isBehind ||= name in merged;
    }
  }
  // A box that was typed into meanwhile lacks the other tab's lines. The old hash has its next text merged as well.
  form.elements.expected_hash.value = isBehind ? sentHash : hash;
  store(keyOf(form), { title: document.title, page: location.pathname + location.search, ...record, base: baseOf(form) });
  if (unsent()) schedule(DELAY);
}

async function send() {
  const form = draftForm();
  const record = unsent();
  if (!record) return;
  const fields = fieldsOf(form);
  const body = new URLSearchParams(record.base);
  for (const [name, { value, saved }] of fields) {
    body.set(`text:${name}`, value);
    body.set(`base:${name}`, record.fields[name]?.was ?? saved);
  }
  const isAnswer = question && chosen.size === overlapsAsked().length;
  if (isAnswer) {
    body.set("seen_hash", question.hash);
    for (const [name, overlaps] of Object.entries(question.overlaps)) {
      overlaps.forEach((overlap) => body.append(`keep:${name}`, chosen.get(overlap)));
    }
  }
  const response = await fetch(form.dataset.draft, { method: "POST", body, headers: { "HX-Request": "true" } });
  if (response.status === 409) ask((await response.clone().json()).question ?? null);
  if (!response.ok) throw refusal(await problemsOf(response));
  noteSent(form, fields, body.get("expected_hash"), await response.json());
  ask(null);
  if (isAnswer) document.getElementById("set-aside").dispatchEvent(new Event("chosen"));
}

/** Resolves when the server has everything that was typed. */
async function flush() {
  clearTimeout(timer);
  sending = sending.catch(() => {}).then(send);
  try {
    await sending;
    failure = "";
  } catch (error) {
    const problem = error.problems?.[0];
    failure = problem?.message ?? "The server can’t be reached.";
    if (!problem?.code || problem.code === "UNAVAILABLE") schedule(RETRY_DELAY);
    throw error;
  } finally {
    showStatus();
  }
}

function schedule(delay) {
  clearTimeout(timer);
  timer = setTimeout(() => (isSaving ? schedule(DELAY) : flush().catch(() => {})), delay);
}

document.addEventListener("typing:kept", ({ target }) => {
  if (target !== draftForm()) return;
  // Answers are about the text that was asked about, and typing may have changed which lines overlap.
  if (chosen.size || !unsent()) ask(null);
  showStatus();
  if (unsent()) schedule(DELAY);
});

// Save, Discard and Put back are about the draft, so they wait until it is up to date.
document.addEventListener("htmx:config:request", ({ detail: { ctx } }) => {
  if (!ctx.sourceElement.matches("form[data-draft], [data-discard], #set-aside button")) return;
  ctx.fetch = async (url, request) => {
    const isSave = ctx.sourceElement === draftForm();
    const mergesBefore = merges;
    const error = await flush().catch((error) => error);
    // Text that the server refuses can still be discarded.
    if (error && request.method === "POST") {
      return Response.json({ problems: error.problems ?? [{ message: failure }] }, { status: 409 });
    }
    if (isSave && merges !== mergesBefore) {
      const message = "Nothing was saved, since your changes from another tab have just been merged in. Look them over first.";
      return Response.json({ problems: [{ message }] }, { status: 409 });
    }
    if (isSave) request.body = new URLSearchParams(baseOf(draftForm()));
    isSaving = isSave;
    return fetch(url, request).finally(() => (isSaving = false));
  };
});

document.addEventListener("htmx:before:response", ({ detail: { ctx } }) => {
  const isDiscarded = ctx.response.status < 400 && ctx.sourceElement.matches("[data-discards]");
  if (isDiscarded) store(keyOf(draftForm()), { fields: {} });
});

document.addEventListener("keydown", (event) => {
  if (!(event.ctrlKey || event.metaKey) || event.key.toLowerCase() !== "s") return;
  event.preventDefault();
  if (!document.getElementById("dialog").open) draftForm().requestSubmit();
});

showStatus();
