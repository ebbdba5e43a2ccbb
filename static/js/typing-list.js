// Lists what this browser keeps of the user's typing, so that it can be reached when its form is gone.

import { button, element, quoted } from "./typing.js";
import { all, forget } from "./typing-store.js";

function lines({ label, value }) {
  if (typeof value === "string") return [`${label}: ${value}`];
  if (label) return [`${label}: ${value.join(", ") || "no"}`];
  return value.filter(([, text]) => text).map(([name, text]) => `${name}: ${text}`);
}

function card([key, record], index) {
  const link = Object.assign(element("a", "", record.title), { href: record.page });
  const fields = Object.values(record.fields);
  // A text that was not kept stands alone, so that a copy of it can be pasted as it is.
  const isAlone = record.lostIn && typeof fields[0].value === "string";
  if (isAlone) link.append(`: ${fields[0].label}`);
  const text = quoted(isAlone ? fields[0].value : fields.flatMap(lines).join("\n"));
  const drop = button("Drop it", () => {
    forget(key, record);
    show();
  });
  const copy = button("Copy");
  copy.dataset.copy = text.id = `${record.lostIn ? "not-kept" : "unsent"}-${index}`;
  return element("div", "field", element("div", "spread", link, element("div", "actions", copy, drop)), text);
}

function fill(id, records) {
  const section = document.getElementById(id);
  section.hidden = !records.length;
  section.lastElementChild.replaceChildren(...records.map(card));
}

function show() {
  const records = all().sort(([, one], [, other]) => other.at - one.at);
  fill("unsent", records.filter(([, record]) => !record.lostIn));
  fill("not-kept", records.filter(([, record]) => record.lostIn));
}

show();
