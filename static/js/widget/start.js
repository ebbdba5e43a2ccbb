// Puts the widget on the page, and gives the page `window.RetinueWidget`.

let panel, launcher;

const reset = () => (panel ? panel.reset() : visitor.set(null));

const identity = {
  source: null, // A token, or a function that gets one.

  set(source) {
    this.source = source;
    if (typeof source !== "function") this.notice(source);
  },

  /** A conversation that was vouched for as one person's is not left to the next. */
  notice(token) {
    const known = visitor.get()?.subject;
    if (known && known !== (token && subjectOf(token))) reset();
  },

  async sendWith(send) {
    const asks = typeof this.source === "function";
    const token = asks ? await this.source() : this.source;
    if (asks) this.notice(token);
    // A token may be good only once, and the conversation keeps what it said.
    const sent = token?.slice(-24);
    const isNew = token && sent !== visitor.get()?.sent;
    try {
      const turn = await (await send(isNew ? token : undefined)).json();
      if (isNew) visitor.set({ ...visitor.get(), sent, subject: subjectOf(token) });
      return turn;
    } catch (error) {
      // It may have arrived, so the conversation must not be left to the next person.
      if (isNew && !error.status && visitor.get()) visitor.set({ ...visitor.get(), subject: subjectOf(token) });
      if (error.path === "identity_token") {
        this.source = null;
        error.message += " Send again to go on without it, or reload the page.";
      }
      throw error;
    }
  },
};

function setOpen(open, moveFocus = true) {
  wasOpen.set(open);
  if (!panel) return;
  panel.element.hidden = !open;
  launcher?.setAttribute("aria-expanded", open);
  if (moveFocus) (open ? panel.message : launcher)?.focus();
  if (!open) return panel.hush();
  if (launcher?.classList.contains("news")) panel.load(); // So that the server knows that it has been read.
  showNews(false);
  panel.log.scrollTop = panel.log.scrollHeight;
}

/** Marks the launcher when something has come while the chat was closed. */
function showNews(hasNews) {
  launcher?.classList.toggle("news", hasNews);
  launcher?.setAttribute("aria-label", `Chat with ${panel.look.name}${hasNews ? ", new message" : ""}`);
}

function mount(look) {
  const host = element("retinue-widget");
  const root = host.attachShadow({ mode: "open" });
  // Unlike a style element, a constructed sheet needs no `style-src` of the host page.
  const sheet = new CSSStyleSheet();
  sheet.replaceSync(`${STYLES} :host { --color: ${look.color}; --on-color: ${look.text_color}; }`);
  root.adoptedStyleSheets = [sheet];
  panel = new Panel(look, !settings.preview && (() => setOpen(false)), () => showNews(panel.element.hidden));
  root.append(panel.element);
  if (!settings.preview) {
    launcher = iconButton("chat", `Chat with ${look.name}`, () => setOpen(panel.element.hidden), "launcher filled");
    root.prepend(launcher);
  }
  // The host page can't tell that these keys go into a field, and would take them for its shortcuts.
  for (const type of ["keydown", "keypress", "keyup"]) panel.element.addEventListener(type, (event) => event.stopPropagation());
  panel.element.addEventListener("keydown", (event) => launcher && event.key === "Escape" && !event.isComposing && setOpen(false));
  // A browser has few connections to one server, so only the tab in view holds a stream.
  document.addEventListener("visibilitychange", () => (document.hidden ? panel.following?.abort() : panel.load()));
  document.body.append(host);
  setOpen(Boolean(settings.preview || wasOpen.get()), false);
  panel.load();
}

async function start() {
  window.RetinueWidget = { open: () => setOpen(true), close: () => setOpen(false), identify: (source) => identity.set(source), reset };
  if ("identityToken" in settings) identity.set(settings.identityToken || null);
  try {
    const look = await (await request(`${entrance}/appearance`)).json();
    if (document.readyState === "loading") await new Promise((resolve) => document.addEventListener("DOMContentLoaded", resolve));
    mount(look);
    dispatchEvent(new Event("retinue:ready"));
  } catch (error) {
    console.warn(`Retinue: ${error.status ? error.message : `the embed key does not allow ${location.origin}, or the server can’t be reached.`}`);
  }
}

if (!window.RetinueWidget) start();
