// Reads a form as typing.js needs it: which form it is, which revision it expects, and its fields.
//
// Each field has a `value`, the `saved` value that the server drew, and `describe`, which puts that one in words.

const ROWS = "[data-rows]";
const LEFT_ALONE = "[type=hidden], [type=file], [type=search], [readonly], [data-field], [data-keep=off] *, :disabled";
// An address or a command is kept like any text, until a credential is written into it.
const SEALED_ON_SAVE = "[name=url], [name=args], [name=command]";
const CREDENTIAL = /(key|token|secret|passw\w*|auth\w*)["']?[=:\s]\s*[^\s${]|:\/\/[^\s/@]+@/i;

const holdsCredential = (control) => control.matches(SEALED_ON_SAVE) && CREDENTIAL.test(control.value);
const isExpectation = (name) => name.startsWith("expected_");
export const isChoice = (control) => control.type === "checkbox" || control.type === "radio";
export const controlsOf = (parent) => [...parent.querySelectorAll(":is(input, textarea, select)[name]")];
const actionOf = (form) => new URL(form.getAttribute("hx-post"), location.href);
const labelOf = (control) => control.ariaLabel ?? control.labels?.[0]?.textContent.trim() ?? control.name;

export const same = (one, other) => JSON.stringify(one) === JSON.stringify(other);
export const rowsOf = (form) => (form.matches(ROWS) ? form : form.querySelector(ROWS));

function givenTo(form) {
  const hidden = controlsOf(form).filter((control) => control.type === "hidden" && !control.closest(ROWS));
  return [...actionOf(form).searchParams, ...hidden.map(({ name, value }) => [name, value])];
}

/** Two forms are the same if they send the same hidden values to the same address, whatever the revision. */
export function keyOf(form) {
  if (form.dataset.keep) return form.dataset.keep;
  const given = givenTo(form).filter(([name]) => !isExpectation(name) && name !== "idempotency_key");
  return `${actionOf(form).pathname}?${new URLSearchParams(given)}`;
}

export const baseOf = (form) => Object.fromEntries(givenTo(form).filter(([name]) => isExpectation(name)));

function savedText(control) {
  if (control.options) return (control.querySelector("[selected]") ?? control.options[0])?.value ?? "";
  return control.defaultValue.replace(/\r\n?/g, "\n");
}

function textField(control) {
  return {
    control,
    label: labelOf(control),
    value: control.value,
    saved: savedText(control),
    secret: control.type === "password" || control.matches("[data-secret]") || holdsCredential(control),
    describe: () => control.querySelector("[selected]")?.text ?? savedText(control),
    set(value) {
      if (control.options && ![...control.options].some((option) => option.value === value)) return;
      control.value = value;
      // The fields that depend on this choice are asked for, and are filled when they arrive.
      if (control.matches("[hx-get]")) control.dispatchEvent(new Event("change"));
    },
  };
}

function choiceField(controls) {
  const saved = controls.filter((control) => control.defaultChecked);
  return {
    control: controls.at(-1),
    label: labelOf(controls[0]),
    value: controls.filter((control) => control.checked).map((control) => control.value),
    saved: saved.map((control) => control.value),
    describe: () => saved.map(labelOf).join(", "),
    set: (values) => controls.forEach((control) => (control.checked = values.includes(control.value))),
  };
}

/** The fields outside the rows, by name. */
export function fieldsOf(form) {
  const named = new Map();
  for (const control of controlsOf(form)) {
    if (control.matches(LEFT_ALONE) || control.closest(ROWS)) continue;
    if (!named.has(control.name)) named.set(control.name, []);
    named.get(control.name).push(control);
  }
  return new Map([...named].map(([name, group]) => [name, isChoice(group[0]) ? choiceField(group) : textField(group[0])]));
}

/** What the rows would send, as pairs of a name and a value. With `saved`, what they would have sent untouched. */
export function rowValues(rows, saved = false) {
  return controlsOf(rows)
    .filter((control) => !control.matches("[type=password], [data-secret]"))
    .filter((control) => !isChoice(control) || (saved ? control.defaultChecked : control.checked))
    .map((control) => [control.name, saved && !isChoice(control) ? savedText(control) : control.value]);
}

export function describeRows(rows) {
  const copy = rows.cloneNode(true);
  copy.querySelectorAll("button, option:not([selected])").forEach((part) => part.remove());
  return [...copy.querySelectorAll("li")].map((row) => row.textContent.trim().replace(/\s+/g, " ")).join("\n");
}
