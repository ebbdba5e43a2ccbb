"""An answer's Markdown as a tree, from which a browser builds elements without reading any HTML."""

import re
from collections.abc import Iterator

from markdown_it import MarkdownIt
from markdown_it.token import Token

from retinue.core.data.canonical import Document

Node = str | Document  # Text, or `tag` and `children`, with `href` for a link and `start` for a numbered list.

# No HTML, and no images: loading one would tell another host what the model chose to put in its address.
_PARSER = MarkdownIt("js-default", {"maxNesting": 20}).disable("image")
_LINK = re.compile(r"https?://|mailto:", re.IGNORECASE)
_INLINE = {"a", "code", "em", "strong", "s"}
_MAX_DEPTH = 30  # The parser's own limit doesn't count emphasis.


def blocks(text: str) -> list[Node]:
    return tree_of(tokens_of(text))


def plain_text(text: str) -> str:
    """Without the marks, for reading aloud."""

    def words(node: Node) -> str:
        if isinstance(node, str):
            return node
        return "".join(map(words, node["children"])) + ("" if node["tag"] in _INLINE else "\n")

    return re.sub(r"\n+", "\n", "".join(map(words, blocks(text)))).strip()


def tokens_of(text: str) -> list[Token]:
    return _PARSER.parse(text)


def tree_of(tokens: list[Token]) -> list[Node]:
    top: list[Node] = []
    inside = [top]  # The children of each element that is open.
    for token in _in_order(tokens):
        if token.nesting < 0:
            inside.pop()
        elif token.nesting == 0:
            inside[-1] += _leaf(token)
        elif element := _element(token):
            children: list[Node] = []
            inside[-1].append(element | {"children": children})
            inside.append(children)
        else:
            inside.append(inside[-1])
    return top


def _in_order(tokens: list[Token]) -> Iterator[Token]:
    for token in tokens:
        if token.type == "inline":
            yield from (child for child in token.children or () if not child.nesting or child.level < _MAX_DEPTH)
        else:
            yield token


def _leaf(token: Token) -> list[Node]:
    match token.type:
        case "text":
            return [token.content] if token.content else []
        case "softbreak" | "hardbreak":
            return [{"tag": "br", "children": []}]
        case "code_inline":
            return [{"tag": "code", "children": [token.content]}]
        case "fence" | "code_block":
            return [{"tag": "pre", "children": [token.content]}]
    return [{"tag": token.tag, "children": []}]


def _element(token: Token) -> Document | None:
    """Return the element that the token opens, or None if only its children are shown."""
    match token.type:
        case "link_open":
            href = str(token.attrs["href"])
            return {"tag": "a", "href": href} if _LINK.match(href) else None
        case "heading_open":
            return {"tag": "h3"}
        case "ordered_list_open":
            return {"tag": "ol", "start": token.attrs.get("start", 1)}
    return None if token.hidden else {"tag": token.tag}
