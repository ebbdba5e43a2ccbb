// Keeps #live up to date. Each child has an id, and is replaced only when the server draws it differently and nobody is
// writing in it. The children of one with `data-list` are treated in the same way.

import { showLocalTimes } from "./page.js";

const live = document.getElementById("live");
const drawn = new Map(); // By id, the words that the server last sent.
let latest = 0;

const fieldsIn = (part) => [...part.querySelectorAll("textarea, input:not([type=hidden])")];
const hasTyping = (part) => fieldsIn(part).some((field) => field.value !== field.defaultValue);
const isInUse = (part) => hasTyping(part) || fieldsIn(part).includes(document.activeElement);

// Times are left out, since the browser rewrites them.
function wordsOf(part) {
  const copy = part.cloneNode(true);
  for (const time of copy.querySelectorAll("time")) time.replaceWith(time.dateTime);
  return copy.textContent;
}

function update(shown, fresh) {
  const wanted = [...fresh.children];
  for (const part of [...shown.children]) {
    if (wanted.some(({ id }) => id === part.id)) continue;
    if (hasTyping(part)) part.dataset.gone = "This is no longer open to you. What you typed was not sent.";
    else part.remove();
  }
  let previous;
  for (const part of wanted) {
    const words = wordsOf(part);
    let known = [...shown.children].find(({ id }) => id === part.id);
    if (known) delete known.dataset.gone;
    if (known && "list" in part.dataset) update(known, part);
    else if (!known || (drawn.get(part.id) !== words && !isInUse(known))) {
      if (known?.querySelector("details[open]")) part.querySelector("details")?.setAttribute("open", "");
      if (known) known.replaceWith(part);
      else if (previous) previous.after(part);
      else shown.prepend(part);
      drawn.set(part.id, words);
      htmx.process((known = part));
    }
    previous = known;
  }
}

async function refresh() {
  if (document.hidden) return;
  const mine = ++latest;
  const response = await fetch(location.href).catch(() => null);
  const page = response?.ok && new DOMParser().parseFromString(await response.text(), "text/html");
  const fresh = page && page.getElementById("live");
  if (!fresh || mine !== latest) return;
  const count = () => live.querySelectorAll(".message, .inbox-item").length;
  const before = count();
  update(live, fresh);
  showLocalTimes();
  if (count() === before) return;
  document.dispatchEvent(new Event("pauses-changed"));
  if (document.activeElement.closest("[data-sends]")) document.activeElement.form.scrollIntoView({ block: "nearest" });
}

if (live) {
  for (const part of live.querySelectorAll(":scope > *, [data-list] > *")) drawn.set(part.id, wordsOf(part));
  setInterval(refresh, live.dataset.every * 1000);
  document.addEventListener("visibilitychange", refresh);

  live.addEventListener("live-changed", ({ target }) => {
    target.closest("form")?.reset();
    refresh();
  });

  live.addEventListener("keydown", (event) => {
    const isComposing = event.isComposing || event.keyCode === 229;
    if (event.key !== "Enter" || event.shiftKey || isComposing || !event.target.matches("[data-sends] textarea")) return;
    event.preventDefault();
    event.target.form.requestSubmit();
  });
}
