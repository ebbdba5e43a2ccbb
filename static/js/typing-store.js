// Where unsent typing is kept: one record for each form of each user.
//
// A record is `{ title, page, at, base, fields }`. `base` holds the `expected_…` values that the form had when typing
// began. Each field is `{ value, was, label, secret }`, where `was` is what the server had put there.
//
// sessionStorage gives each tab its own text back after a reload, and localStorage outlasts the tab.
// A secret field is in neither: it lives only as long as the page.

const LIFETIME = 30 * 86_400_000;
const PREFIX = "retinue typing ";

export const user = document.body.dataset.user;

const own = `${PREFIX}${user} `;
const records = new Map();
// The keys of the records that did not fit in the browser's storage.
const unstored = new Set();

const storedKeys = (storage, prefix) => Object.keys(storage).filter((name) => name.startsWith(prefix));

export function load(key) {
  if (!records.has(key)) records.set(key, JSON.parse(sessionStorage.getItem(own + key) ?? localStorage.getItem(own + key)));
  return records.get(key);
}

export function store(key, record) {
  if (!Object.keys(record.fields).length) return forget(key);
  const fields = Object.entries(record.fields).filter(([, field]) => !field.secret);
  forget(key);
  records.set(key, Object.assign(record, { at: Date.now() }));
  if (!fields.length) return;
  const text = JSON.stringify({ ...record, fields: Object.fromEntries(fields) });
  try {
    sessionStorage.setItem(own + key, text);
    localStorage.setItem(own + key, text);
  } catch {
    unstored.add(key);
  }
}

/** What another tab has typed into the same form since then stays. */
export function forget(key) {
  if (JSON.parse(localStorage.getItem(own + key))?.at === load(key)?.at) localStorage.removeItem(own + key);
  sessionStorage.removeItem(own + key);
  records.set(key, null);
  unstored.delete(key);
}

/** The user's stored records, as `[key, record]`. */
export function all() {
  const names = new Set([sessionStorage, localStorage].flatMap((storage) => storedKeys(storage, own)));
  const read = (name) => JSON.parse(sessionStorage.getItem(name) ?? localStorage.getItem(name));
  return [...names].map((name) => [name.slice(own.length), read(name)]);
}

export function forgetAll() {
  for (const storage of [sessionStorage, localStorage]) storedKeys(storage, own).forEach((name) => storage.removeItem(name));
  records.clear();
  unstored.clear();
}

for (const name of storedKeys(localStorage, PREFIX)) {
  if (JSON.parse(localStorage.getItem(name)).at < Date.now() - LIFETIME) localStorage.removeItem(name);
}

addEventListener("beforeunload", (event) => unstored.size && event.preventDefault());
