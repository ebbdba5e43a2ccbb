// Where unsent typing is kept: one record for each form of each user.
//
// A record is `{ title, page, began, at, base, fields }`. `base` holds the `expected_…` values that the form had when typing
// began. Each field is `{ value, was, label, secret }`, where `was` is what the server had put there.
//
// sessionStorage gives each tab its own text back after a reload, and localStorage outlasts the tab.
// A secret field is in neither: it lives only as long as the page.

const LIFETIME = 30 * 86_400_000;
const PREFIX = "retinue typing ";
const MAX_SET_ASIDE = 20;

export const user = document.body.dataset.user;

const own = `${PREFIX}${user} `;
const records = new Map();
// The keys of the records that did not fit in the browser's storage.
const unstored = new Set();

const storedKeys = (storage, prefix) => Object.keys(storage).filter((name) => name.startsWith(prefix));
const read = (storage, name) => JSON.parse(storage.getItem(name));
// Tabs that began to type into one form apart from each other have a record each, so that neither replaces the other's.
const nameOf = (key, record) => `${own}${key}\n${record.began}`;

function newest(storage, key) {
  const found = storedKeys(storage, `${own}${key}\n`).map((name) => read(storage, name));
  return found.sort((one, other) => other.at - one.at)[0];
}

export function load(key) {
  if (!records.has(key)) records.set(key, newest(sessionStorage, key) ?? newest(localStorage, key));
  return records.get(key);
}

export function store(key, record) {
  forget(key);
  if (!Object.keys(record.fields).length) return;
  record.at = Date.now();
  record.began ??= record.at;
  records.set(key, record);
  const fields = Object.entries(record.fields).filter(([, field]) => !field.secret);
  if (!fields.length) return;
  const text = JSON.stringify({ ...record, fields: Object.fromEntries(fields) });
  try {
    sessionStorage.setItem(nameOf(key, record), text);
    localStorage.setItem(nameOf(key, record), text);
  } catch {
    unstored.add(key);
  }
}

/** What another tab has added to the record since then stays. */
export function forget(key, record = load(key)) {
  if (!record) return;
  const name = nameOf(key, record);
  if (read(localStorage, name)?.at === record.at) localStorage.removeItem(name);
  sessionStorage.removeItem(name);
  records.set(key, null);
  unstored.delete(key);
}

/** The user's stored records, as `[key, record]`. */
export function all() {
  const names = new Set([sessionStorage, localStorage].flatMap((storage) => storedKeys(storage, own)));
  const keyIn = (name) => name.slice(own.length, name.lastIndexOf("\n"));
  return [...names].map((name) => [keyIn(name), read(sessionStorage, name) ?? read(localStorage, name)]);
}

/** Keep the text that lost a choice, in a record of its own whose `lostIn` is its form's key. */
export function setAside(key, record) {
  store(`${key} set aside ${Math.random()}`, { ...record, lostIn: key });
  const entries = all().filter(([, { lostIn }]) => lostIn === key);
  entries.sort(([, one], [, other]) => other.at - one.at);
  entries.slice(MAX_SET_ASIDE).forEach((entry) => forget(...entry));
}

export function forgetAll() {
  for (const storage of [sessionStorage, localStorage]) storedKeys(storage, own).forEach((name) => storage.removeItem(name));
  records.clear();
  unstored.clear();
}

for (const name of storedKeys(localStorage, PREFIX)) {
  if (read(localStorage, name).at < Date.now() - LIFETIME) localStorage.removeItem(name);
}

addEventListener("beforeunload", (event) => unstored.size && event.preventDefault());
