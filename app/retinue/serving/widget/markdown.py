"""An answer's Markdown as a tree, from which the widget builds elements. It is never handed HTML."""

import re
from collections.abc import Iterator

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markdown_it.tree import SyntaxTreeNode

from retinue.core.data.canonical import Document

Node = str | Document  # Text, or `tag` and `children`, with `href` for a link and `start` for a numbered list.

# No HTML, and no images: loading one would tell another host what the model chose to put in its address.
_PARSER = MarkdownIt("js-default", {"maxNesting": 20}).disable("image")
_LINK = re.compile(r"https?://|mailto:", re.IGNORECASE)
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n|\Z)")
_INLINE = {"a", "code", "em", "strong", "s"}
_MAX_DEPTH = 30  # The parser's own limit doesn't count emphasis.


def blocks(text: str) -> list[Node]:
    return [node for block in _parse(text) for node in _nodes(block)]


def plain_text(text: str) -> str:
    """Without the marks, for reading aloud."""

    def words(node: Node) -> str:
        if isinstance(node, str):
            return node
        return "".join(map(words, node["children"])) + ("" if node["tag"] in _INLINE else "\n")

    return re.sub(r"\n+", "\n", "".join(map(words, blocks(text)))).strip()


class GrowingText:
    """Text that arrives in pieces. Only its last two blocks can still change, so only they are sent again."""

    def __init__(self) -> None:
        self._settled = 0
        self._rest = ""

    def add(self, piece: str) -> Document:
        """How many of the blocks so far to keep, and those that follow them."""
        keep = self._settled
        self._rest = self._rest + piece
        parsed = _parse(self._rest)
        # The line after a block may yet turn out to belong to it, such as "2" that becomes "2. Second".
        if len(parsed) > 2 and (lines := parsed[-2].map):
            self._settled += sum(len(list(_nodes(block))) for block in parsed[:-2])
            self._rest = "".join(_LINE.findall(self._rest)[lines[0] :])
        return {"keep": keep, "blocks": [node for block in parsed for node in _nodes(block)]}


def _parse(text: str) -> list[SyntaxTreeNode]:
    tokens = _PARSER.parse(text)
    for token in tokens:
        token.children = token.children and [child for child in token.children if _is_shallow(child)]
    return SyntaxTreeNode(tokens).children


def _is_shallow(token: Token) -> bool:
    return not token.nesting or token.level < _MAX_DEPTH


def _nodes(node: SyntaxTreeNode) -> Iterator[Node]:
    children = [made for child in node.children for made in _nodes(child)]
    match node.type:
        case "text":
            yield from [node.content] if node.content else []
        case "softbreak" | "hardbreak":
            yield {"tag": "br", "children": []}
        case "code_inline":
            yield {"tag": "code", "children": [node.content]}
        case "fence" | "code_block":
            yield {"tag": "pre", "children": [node.content]}
        case "link" if _LINK.match(href := str(node.attrs["href"])):
            yield {"tag": "a", "href": href, "children": children}
        case "heading":
            yield {"tag": "h3", "children": children}
        case "ordered_list":
            yield {"tag": "ol", "start": node.attrs.get("start", 1), "children": children}
        case _ if node.type in ("inline", "link") or node.hidden:
            yield from children
        case _:
            yield {"tag": node.tag, "children": children}
