// Lists what this browser keeps of the user's typing, so that it can be reached when its form is gone.

import { button, element } from "./typing.js";
import { all, forget } from "./typing-store.js";

const section = document.getElementById("unsent");

function lines({ label, value }) {
  if (typeof value === "string") return [`${label}: ${value}`];
  if (label) return [`${label}: ${value.join(", ") || "no"}`];
  return value.filter(([, text]) => text).map(([name, text]) => `${name}: ${text}`);
}

function card([key, record]) {
  const link = Object.assign(element("a", "", record.title), { href: record.page });
  const text = element("pre", "text", Object.values(record.fields).flatMap(lines).join("\n"));
  const drop = button("Drop it", () => {
    forget(key, record);
    show();
  });
  return element("div", "field", element("div", "spread", link, drop), Object.assign(text, { tabIndex: 0, dir: "auto" }));
}

function show() {
  const records = all().sort(([, one], [, other]) => other.at - one.at);
  section.hidden = !records.length;
  section.lastElementChild.replaceChildren(...records.map(card));
}

show();
