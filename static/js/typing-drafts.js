// Sends the typing of a form with `data-draft` to its draft on the server. Until the server has it, typing.js keeps it.

import { problemsOf, showNotice } from "./problems.js";
import { expectationsOf, redraw, showNotes } from "./typing.js";
import { baseOf, fieldsOf, keyOf } from "./typing-fields.js";
import { load, store } from "./typing-store.js";

const DELAY = 300;
const RETRY_DELAY = 3000;

const draftForm = () => document.querySelector("form[data-draft]");
const unsent = () => load(keyOf(draftForm()));

let sending = Promise.resolve();
let timer;
let failure = "";
let isSaving = false;

function showStatus() {
  const isChanged = draftForm().hasAttribute("data-changed");
  const kept = isChanged ? "Unsaved changes, kept in your draft" : "No changes";
  const text = unsent() ? `Unsaved changes${failure && `, kept only in this browser. ${failure}`}` : kept;
  const status = document.getElementById("draft-status");
  if (status.textContent !== text) status.textContent = text;
  draftForm().querySelector("[data-discard]").disabled = !isChanged && !unsent();
}

const refusal = (problems) => Object.assign(new Error("Refused"), { problems });

/** What the server has taken is what the boxes start from, and is no longer kept in the browser. */
function noteSent(form, fields, { hash, isChanged }) {
  form.elements.expected_hash.value = hash;
  form.toggleAttribute("data-changed", isChanged);
  const record = unsent() ?? { fields: {} };
  for (const [name, { control, value, label }] of fields) {
    const typed = control.value;
    control.defaultValue = value;
    if (typed === value) delete record.fields[name];
    else record.fields[name] = { value: typed, was: value, label };
  }
  store(keyOf(form), { title: document.title, page: location.pathname + location.search, ...record, base: baseOf(form) });
  showNotes(form);
  if (unsent()) schedule(DELAY);
}

async function send() {
  const form = draftForm();
  const record = unsent();
  if (!record) return;
  const { expected_hash } = expectationsOf(form);
  if (expected_hash !== baseOf(form).expected_hash) {
    throw refusal([{ code: "CONFLICT", message: "Your draft has changed in another tab. Choose which text to keep." }]);
  }
  const fields = fieldsOf(form);
  const body = new URLSearchParams({ expected_hash });
  for (const [name, { value, saved }] of fields) {
    body.set(`text:${name}`, value);
    body.set(`base:${name}`, record.fields[name]?.was ?? saved);
  }
  const response = await fetch(form.dataset.draft, { method: "POST", body, headers: { "HX-Request": "true" } });
  if (response.ok) return noteSent(form, fields, await response.json());
  const problems = await problemsOf(response);
  // The form comes back with the other tab's draft, and this tab's typing is put into it.
  if (problems[0].code === "CONFLICT") await redraw(form);
  throw refusal(problems);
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
  showStatus();
  if (unsent()) schedule(DELAY);
});

// Save and Discard are about the draft, so they wait until it is up to date.
document.addEventListener("htmx:config:request", ({ detail: { ctx } }) => {
  if (!draftForm().contains(ctx.sourceElement)) return;
  ctx.fetch = async (url, request) => {
    const isSave = request.method === "POST";
    const form = draftForm();
    const error = await flush().catch((error) => error);
    // Text that the server refuses can still be discarded.
    if (error && isSave) {
      if (!form.isConnected) showNotice("Nothing was saved, since your draft has changed in another tab. Look it over first.");
      return Response.json({ problems: error.problems ?? [{ message: failure }] }, { status: 409 });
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
