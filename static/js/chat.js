// The chat pane: streaming answers, and staying open across reloads.

const chat = document.getElementById("chat");
const storageKey = `retinue chat ${chat.dataset.agent}`;
const streams = new Map();
const isBeside = () => matchMedia("(min-width: 1000px)").matches;
let quietly = false;

const swap = (text, target, how) => htmx.swap({ text, target, sourceElement: target, swap: how });

// What each event of `web/chat/streaming.py` does to its turn.
const EVENTS = {
  turn: (turn, html) => swap(html, turn, "outerMorph"),
  done: (turn, html) => swap(html, turn, "outerMorph"),
  edit(turn, edit) {
    const writing = turn.querySelector(".writing");
    editAnswer(writing, JSON.parse(edit));
    writing.classList.toggle("answer", writing.hasChildNodes());
  },
  step(turn, html) {
    const known = document.getElementById(html.match(/^<[^>]* id="([^"]+)"/)?.[1]);
    return known ? swap(html, known, "outerMorph") : swap(html, turn.querySelector(".writing"), "beforebegin");
  },
  async ending(turn, html) {
    await swap(html, turn.querySelector(".ending"), "outerMorph");
    turn.setAttribute("aria-busy", turn.querySelector(".ending").dataset.status !== "paused");
  },
};

function follow(turn) {
  const source = new EventSource(turn.dataset.stream);
  streams.set(turn.id, source);
  const show = async ({ data, type }) => {
    if (streams.get(turn.id) !== source) return;
    const target = document.getElementById(turn.id);
    const log = chat.querySelector(".chat-log");
    const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
    const questions = () => target.querySelector(".ending").querySelectorAll(".question").length;
    const asked = questions();
    await EVENTS[type](target, data);
    if (questions() !== asked) document.dispatchEvent(new Event("pauses-changed"));
    if (type !== "edit") document.dispatchEvent(new Event("turn-changed"));
    if (atEnd) log.scrollTop = log.scrollHeight;
  };
  let shown = Promise.resolve(); // Each event builds on the one before, and a swap takes a moment.
  for (const type of Object.keys(EVENTS)) {
    source.addEventListener(type, (event) => {
      if (type === "done") source.close();
      shown = shown.then(() => show(event)).catch(reportError);
    });
  }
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
