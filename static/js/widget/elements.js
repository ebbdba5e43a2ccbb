// Everything is built as elements. No text is ever read as HTML, so this also runs under Trusted Types.

function element(tag, properties = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) {
    if (name.startsWith("on")) made[name] = value;
    else made.setAttribute(name, value);
  }
  made.append(...children.filter(Boolean));
  return made;
}

const ICONS = {
  chat: "M2.5 3h11v8H7l-3 2.5V11H2.5z",
  close: "M4 4l8 8M12 4l-8 8",
  again: "M3 8a5 5 0 1 0 1.6-3.7L3 5.8M3 2.8v3h3",
  clip: "M13 7.5l-5 5a3.2 3.2 0 0 1-4.5-4.5l5.2-5.2a2.1 2.1 0 0 1 3 3L6.6 11a1 1 0 0 1-1.5-1.5L9.7 5",
  send: "M8 13V3M4 7l4-4 4 4",
  stop: "M4.5 4.5h7v7h-7z",
  microphone: "M6 4a2 2 0 0 1 4 0v3.5a2 2 0 0 1-4 0zM3.8 7.5a4.2 4.2 0 0 0 8.4 0M8 11.7V14",
  speaker: "M2.5 6h2.3L8 3.3v9.4L4.8 10H2.5zM10.5 6a3 3 0 0 1 0 4M12.3 4.2a5.5 5.5 0 0 1 0 7.6",
  thumb: "M5 7l2.5-4.5c1.3 0 1.8 1 1.5 2L8.6 6.5H12c.9 0 1.4.7 1.2 1.5l-.9 4c-.2.7-.6 1-1.3 1H5zM5 7H2.5v6H5",
};

function icon(name) {
  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  svg.setAttribute("viewBox", "0 0 16 16");
  svg.setAttribute("aria-hidden", "true");
  path.setAttribute("d", ICONS[name]);
  svg.append(path);
  return svg;
}

function iconButton(name, label, onclick, className = "") {
  return element("button", { type: "button", class: `icon ${className}`, "aria-label": label, title: label, onclick }, icon(name));
}

const setPressed = (button, pressed) => button.setAttribute("aria-pressed", pressed);

/** A picture is drawn on a canvas, which needs no `img-src data:` of the host page. */
function avatar({ avatar: given, name }) {
  const holder = element("span", { class: "avatar", "aria-hidden": "true" });
  const initial = [...name.trim()][0].toUpperCase();
  if (!given?.startsWith("data:image/")) return holder.append(given ?? initial), holder;
  const draw = async () => {
    const picture = await createImageBitmap(new Blob([Uint8Array.from(atob(given.split(",")[1]), (c) => c.charCodeAt(0))]));
    const canvas = element("canvas", { width: 96, height: 96 });
    const side = Math.min(picture.width, picture.height);
    canvas.getContext("2d").drawImage(picture, (picture.width - side) / 2, (picture.height - side) / 2, side, side, 0, 0, 96, 96);
    return canvas;
  };
  draw().catch(() => initial).then((shown) => holder.append(shown));
  return holder;
}
