"""An answer's Markdown as a tree, from which a browser builds elements without reading any HTML."""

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
    tokens = _PARSER.parse(text)
    for token in tokens:
        token.children = token.children and [child for child in token.children if _is_shallow(child)]
    return tokens


def tree_of(tokens: list[Token]) -> list[Node]:
    return [node for block in SyntaxTreeNode(tokens).children for node in _nodes(block)]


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
