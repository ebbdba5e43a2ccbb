// An answer's elements, in the chat and in the widget. The server parses the Markdown, and no text is read as HTML.

const MARKDOWN_TAGS = new Set("a blockquote br code em h3 hr li ol p pre s strong table tbody td th thead tr ul".split(" "));

/** A node of the tree that the server makes of Markdown. */
function markdownNode(node) {
  if (typeof node === "string") return node;
  const attributes = {
    a: { href: node.href, target: "_blank", rel: "noopener noreferrer nofollow" },
    ol: { start: node.start },
    pre: { tabindex: 0 },
    table: { tabindex: 0 },
  }[node.tag];
  const made = document.createElement(MARKDOWN_TAGS.has(node.tag) ? node.tag : "span");
  for (const [name, value] of Object.entries(attributes ?? {})) made.setAttribute(name, value);
  for (const child of node.children ?? []) made.append(markdownNode(child));
  return made;
}

/** Changes the end of an answer that is being written, by an edit from `turns/growing_text.py`. */
function editAnswer(answer, { anew, drop = 0, add }) {
  if (anew) answer.replaceChildren();
  while (drop > 0 && answer.lastChild) {
    let last = answer;
    while (last.lastChild) last = last.lastChild;
    const characters = last instanceof Text ? [...last.data] : [""]; // An element counts as one.
    if (characters.length > drop) last.data = characters.slice(0, -drop).join("");
    else last.remove();
    drop -= characters.length;
  }
  for (const [depth, node] of add) {
    let parent = answer;
    for (let level = 0; level < depth; level++) parent = parent.lastElementChild ?? parent;
    const text = parent.lastChild;
    if (typeof node === "string" && text instanceof Text && text.length < 1000) text.appendData(node);
    else parent.append(markdownNode(node));
  }
}
