// The server draws a form's rows again from the values that it was sent. Keys typed since then must outlast that.

import { controlsOf, isChoice } from "./typing-fields.js";

const stateOf = (control) => (isChoice(control) ? "checked" : "value");
export const snapshot = (rows) => new Map(controlsOf(rows).map((control) => [control, control[stateOf(control)]]));
const changedSince = (seen) => [...seen.keys()].filter((control) => control[stateOf(control)] !== seen.get(control));
const withoutNumbers = (name) => name.replace(/\d+/g, "");

function caretIn(controls) {
  const { name, value, selectionStart, selectionEnd } = document.activeElement;
  return controls.includes(document.activeElement) ? { name, value, selectionStart, selectionEnd } : null;
}

/** A box has another number in its name once a row above it is gone, so it is also known by its text. */
function placeCaret(rows, { name, value, selectionStart, selectionEnd }) {
  const alike = controlsOf(rows).filter((box) => box.value === value && withoutNumbers(box.name) === withoutNumbers(name));
  const control = alike.find((box) => box.name === name) ?? alike[0];
  control?.focus();
  if (Number.isInteger(selectionStart)) control?.setSelectionRange(selectionStart, selectionEnd);
}

/** Watch the rows while a request with their snapshot `first` is under way. Returns what to call with those it draws. */
export function keepLateKeys(ctx, rows, first) {
  // Adding, moving and removing a row save nothing, so they can be asked for again. A save moves no row.
  const isRearranging = ctx.request.action.split("?")[0] === rows.dataset.rows;
  const send = ctx.fetch ?? fetch;
  let late = [];
  let caret = null;

  ctx.fetch = async (url, request) => {
    let sent = first;
    for (;;) {
      const response = await (sent === first ? send : fetch)(url, request);
      await response.clone().arrayBuffer(); // No key can then come between the look at the boxes and the redraw.
      const changed = changedSince(sent);
      if (!isRearranging || !response.ok || !changed.length) {
        late = changed.map((control) => [control.name, stateOf(control), control[stateOf(control)]]);
        caret = caretIn(changedSince(first));
        return response;
      }
      sent = snapshot(rows);
      for (const control of changed) {
        if (isChoice(control) && !control.checked) request.body.delete(control.name);
        else request.body.set(control.name, control.value);
      }
    }
  };

  return (drawn) => {
    for (const [name, state, value] of late) {
      const control = controlsOf(drawn).find((other) => other.name === name);
      if (control) control[state] = value;
    }
    if (caret) placeCaret(drawn, caret);
  };
}
