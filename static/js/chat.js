// The chat pane: streaming answers, and staying open across reloads.

const chat = document.getElementById("chat");
const storageKey = `retinue chat ${chat.dataset.agent}`;
const streams = new Map();
const isBeside = () => matchMedia("(min-width: 1000px)").matches;
let quietly = false;

function follow(turn) {
  const source = new EventSource(turn.dataset.stream);
  streams.set(turn.id, source);
  const show = async ({ data, type }) => {
    if (type === "done") source.close();
    const target = document.getElementById(turn.id);
    const log = chat.querySelector(".chat-log");
    const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
    const questions = target.querySelectorAll(".question").length;
    const parts = target.children.length;
    await htmx.swap({ text: data, target, sourceElement: target, swap: "outerMorph" });
    if (target.querySelectorAll(".question").length !== questions) document.dispatchEvent(new Event("pauses-changed"));
    if (type === "done" || target.children.length !== parts) document.dispatchEvent(new Event("turn-changed"));
    if (atEnd) log.scrollTop = log.scrollHeight;
  };
  source.addEventListener("turn", show);
  source.addEventListener("done", show);
  // The browser reconnects by itself after a lost connection, but not after a proxy's error page.
  source.addEventListener("error", () => {
    if (source.readyState !== EventSource.CLOSED) return;
    setTimeout(() => streams.get(turn.id) === source && follow(turn), 3000);
  });
}

function stopFollowing() {
  streams.forEach((source) => source.close());
  streams.clear();
}

function openQuietly(url) {
  quietly = true;
  htmx.ajax("GET", url, "#chat");
}

document.addEventListener("htmx:before:swap", ({ detail: { ctx } }) => {
  ctx.debugging = chat.querySelector("#flow-debug")?.open;
});

document.addEventListener("htmx:after:swap", ({ detail: { ctx } }) => {
  if (ctx.target !== chat) return;
  chat.querySelector("#flow-debug")?.toggleAttribute("open", Boolean(ctx.debugging));
  stopFollowing();
  chat.querySelectorAll("[data-stream]").forEach(follow);
  sessionStorage.setItem(storageKey, chat.querySelector("[data-chat-url]").dataset.chatUrl);
  const log = chat.querySelector(".chat-log");
  log.scrollTop = log.scrollHeight;
  if (!quietly) chat.querySelector("textarea").focus();
  quietly = false;
});

document.addEventListener("beside-instructions", () => {
  const button = document.getElementById("try-draft");
  if (button && isBeside() && !chat.children.length) openQuietly(button.getAttribute("hx-get"));
});

chat.addEventListener("click", ({ target }) => {
  if (!target.closest("[data-close-chat]")) return;
  stopFollowing();
  sessionStorage.removeItem(storageKey);
  chat.replaceChildren();
  document.getElementById("open-chat").focus();
});

// The menu closes, so the box says who will get the message.
chat.addEventListener("change", ({ target }) => {
  if (target.name !== "agent") return;
  target.form.elements.message.placeholder = `Write to ${target.selectedOptions?.[0].text ?? target.value}`;
});

chat.addEventListener("keydown", (event) => {
  if (event.target.id !== "chat-message" || event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  event.target.form.requestSubmit();
});

if (sessionStorage.getItem(storageKey) && isBeside()) openQuietly(sessionStorage.getItem(storageKey));
