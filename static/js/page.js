// What every page does: the dialog, menus, failed requests and local times.

import "./copy.js";
import { clearProblems, problemsOf, showProblems } from "./problems.js";
import { offerRedraw } from "./typing.js";

const dialog = document.getElementById("dialog");
const formOf = (ctx) => ctx.sourceElement.closest("form, .dialog");
const retryOf = (ctx) => () => htmx.ajax(ctx.request.method, ctx.request.action, { source: ctx.sourceElement });

document.addEventListener("htmx:before:request", ({ detail: { ctx } }) => clearProblems(formOf(ctx)));

document.addEventListener("htmx:before:response", async (event) => {
  const { ctx } = event.detail;
  const { status, headers, raw } = ctx.response;
  // An error that says where it goes is a view of its own, such as a conflict.
  if (status < 400 || headers.has("HX-Retarget")) return;
  event.preventDefault();
  const problems = await problemsOf(raw);
  showProblems(formOf(ctx), problems, status >= 500 && retryOf(ctx));
  offerRedraw(formOf(ctx), problems);
});

document.addEventListener("htmx:error", ({ detail: { ctx, error } }) => {
  if (!ctx?.request || (error?.shown && !dialog.open)) return;
  showProblems(formOf(ctx), error?.problems ?? [{ message: "The server could not be reached." }], retryOf(ctx));
});

document.addEventListener("htmx:after:swap", ({ detail: { ctx } }) => {
  const target = ctx.hx?.retarget;
  if (target === "#dialog") {
    if (!dialog.open) dialog.showModal();
    dialog.querySelector("[autofocus]")?.focus();
    dialog.querySelector("[data-select]")?.select();
  } else if (target === "#editor") {
    dialog.close();
    revealCurrent();
  }
  if (ctx.response?.status < 400) ctx.sourceElement.closest("form[data-clear]")?.reset();
  showLocalTimes();
});

// The number beside Inbox. A failure to get it is not worth a notice.
const waiting = document.getElementById("waiting");

async function countWaiting() {
  if (!waiting || document.hidden) return;
  const response = await fetch(waiting.dataset.url, { headers: { "HX-Request": "true" } }).catch(() => null);
  if (response?.ok) waiting.textContent = (await response.json()) || "";
}

// In a narrow window, the rows of links scroll sideways.
function revealCurrent() {
  const rows = ":is(.top, .tabs, .editor-header)";
  for (const current of document.querySelectorAll(`${rows} :is([aria-current], [aria-selected=true])`)) {
    current.scrollIntoView({ block: "nearest", inline: "center" });
  }
}

document.addEventListener("DOMContentLoaded", () => (document.documentElement.dataset.ready = ""));
revealCurrent();
countWaiting();
setInterval(countWaiting, 15_000);
document.addEventListener("pauses-changed", countWaiting);

// The browser restores only the window's own position after a reload, and here a panel scrolls instead.
const panel = () => document.querySelector(".panel, .page");
if (sessionStorage.scrolledTo) panel().scrollTop = sessionStorage.scrolledTo;
delete sessionStorage.scrolledTo;

dialog.addEventListener("close", () => {
  if (dialog.open) return;
  if (dialog.querySelector("[data-reload-on-close]")) {
    sessionStorage.scrolledTo = panel().scrollTop;
    location.reload();
  }
  dialog.replaceChildren();
});

dialog.addEventListener("submit", (event) => event.target.matches("[data-download]") || event.preventDefault());

function closeMenus(except) {
  for (const menu of document.querySelectorAll(".menu[open]")) {
    if (menu === except) continue;
    if (menu.contains(document.activeElement)) menu.querySelector("summary").focus();
    menu.open = false;
  }
}

document.addEventListener("click", ({ target }) => {
  if (target.closest("[data-close]")) dialog.close();
  // Choosing a link or a button closes its menu. Ticks and fields leave it open.
  closeMenus(target.closest("a, button") ? null : target.closest(".menu"));
});

// Editing the result of a merge chooses it.
document.addEventListener("input", ({ target }) => {
  if (target.matches("[data-chooses]")) target.parentElement.querySelector("[type=radio]").checked = true;
});

document.addEventListener("keydown", ({ key }) => key === "Escape" && closeMenus());

const timeFormat = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

export function showLocalTimes() {
  for (const time of document.querySelectorAll("time")) time.textContent = timeFormat.format(new Date(time.dateTime));
}

showLocalTimes();
