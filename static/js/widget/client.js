// Talks to Retinue, and remembers who the visitor is.

const settings = document.currentScript.dataset;
const base = new URL(".", document.currentScript.src).href;
const entrance = settings.preview ?? `${base}keys/${encodeURIComponent(settings.key)}`;

/** Where a page may store nothing, the value lasts as long as the page. */
function remembered(storage, name) {
  const key = `retinue ${name} ${settings.key}`;
  let fallback = null;
  return {
    get() {
      try {
        return fallback ?? JSON.parse(window[storage].getItem(key));
      } catch {
        return null;
      }
    },
    set(value) {
      try {
        window[storage].setItem(key, JSON.stringify(value));
      } catch {
        fallback = value;
      }
    },
  };
}

// {token, subject}: the visitor token, and whom the host has vouched for.
// {ended}: the conversation has ended, which the chat says until the next one begins.
const visitor = remembered(settings.preview ? "sessionStorage" : "localStorage", "visitor");
const wasOpen = remembered("sessionStorage", "open");

async function request(url, options) {
  let response;
  try {
    response = await fetch(url, { method: "POST", credentials: settings.preview ? "same-origin" : "omit", ...options });
  } catch {
    throw new Error("The chat can’t be reached. Please check your connection.");
  }
  if (response.ok) return response;
  const problem = (await response.json().catch(() => null))?.problems?.[0];
  const minutes = Math.ceil(response.headers.get("Retry-After") / 60);
  const wait = minutes < 2 ? "a minute" : minutes <= 120 ? `${minutes} minutes` : "a while";
  const message = response.status === 429 ? `The limit has been reached. Please try again in ${wait}.` : problem?.message;
  throw Object.assign(new Error(message ?? "Something went wrong. Please try again."), { status: response.status, path: problem?.path });
}

/** A request as the visitor. They get their token only when they first need it. */
async function call(path, body, options) {
  if (!visitor.get()?.token) visitor.set(await (await request(`${entrance}/visitors`)).json());
  const isAudio = body instanceof Blob;
  const headers = { Authorization: `Bearer ${visitor.get().token}` };
  if (identity.token) headers["Identity-Token"] = identity.token;
  if (body) headers["Content-Type"] = isAudio ? body.type : "application/json";
  return request(base + path, { method: body ? "POST" : "GET", headers, body: isAudio ? body : JSON.stringify(body), ...options });
}

/** Server-sent events. An EventSource could not send the token. */
async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", read; !(read = await reader.read()).done; ) {
    const events = (rest + read.value).split("\n\n");
    rest = events.pop();
    for (const event of events) {
      const [, name, data] = event.match(/^event: (\w+)\ndata: (.*)$/) ?? [];
      if (name) yield [name, JSON.parse(data)];
    }
  }
}

/** Only to notice that someone else has signed in. The server is what checks a token. */
function subjectOf(token) {
  try {
    const { iss, sub } = JSON.parse(atob(token.split(".")[1].replaceAll("-", "+").replaceAll("_", "/")));
    return JSON.stringify([iss, sub]);
  } catch {
    return "unknown";
  }
}
