// Puts the widget on the page, and gives the page `window.RetinueWidget`.

let panel, launcher;

const reset = () => (panel ? panel.reset() : visitor.set(null));

// A conversation that the host has vouched for is one person's. The server wants a token of theirs to show or continue it.
const identity = {
  source: null, // A token, or a function that gets one.
  token: null, // The latest that the source gave. It is never stored.

  set(source) {
    this.source = source;
    if (typeof source !== "function") this.take(source);
    if (visitor.get()?.subject) panel?.load();
  },

  async ask() {
    return typeof this.source === "function" ? await this.source() : this.source;
  },

  isStranger(token) {
    const known = visitor.get()?.subject;
    return Boolean(known) && known !== (token && subjectOf(token));
  },

  /** Someone else begins a conversation of their own. */
  take(token) {
    if (this.isStranger(token)) reset();
    this.token = token?.trim() || null;
  },

  /** Whether the stored conversation may be shown. If not, it is kept, since the page may yet say who is there. */
  async mayResume() {
    if (!visitor.get()?.subject) return true;
    const token = await this.ask();
    if (this.isStranger(token)) return false;
    this.take(token);
    return true;
  },

  async sendWith(send) {
    this.take(await this.ask());
    const { token } = this;
    const remember = () => token && visitor.get()?.token && visitor.set({ ...visitor.get(), subject: subjectOf(token) });
    try {
      const turn = await (await send()).json();
      remember();
      return turn;
    } catch (error) {
      if (!error.status) remember(); // It may have arrived.
      if (error.path === "identity_token") {
        if (!token) reset(); // The conversation is someone else's.
        this.source = this.token = null;
        error.message += " Reload the page, or send again to go on as a guest.";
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
