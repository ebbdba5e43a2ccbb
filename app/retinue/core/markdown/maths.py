"""A formula in LaTeX as a tree of MathML, which browsers draw without a script or a font."""

import html
import re
from xml.etree.ElementTree import Element

from latex2mathml.converter import convert_to_element

from retinue.core.data.canonical import Document

MAX_FORMULA = 2_000

_MAX_DEPTH = 30
# A few macros that call each other unfold into more than any memory holds.
_DEFINES = re.compile(r"\\(?:(?:re)?new|provide|Declare|[gex]?def(?![a-z])|let(?![a-z]))")
_TOKENS = {"mi", "mn", "mo", "mtext"}
_LAYOUTS = {"mfrac", "mover", "mroot", "mspace", "msqrt", "mstyle", "msub", "msubsup", "msup"}
_LAYOUTS |= {"mtable", "mtd", "mtr", "munder", "munderover"}
# Nothing that links, colours, or moves one thing over another.
_ATTRIBUTES = {"accent", "columnalign", "displaystyle", "fence", "form", "linethickness", "mathvariant", "maxsize"}
_ATTRIBUTES |= {"minsize", "movablelimits", "stretchy", "width"}
_VALUE = re.compile(r"[a-z -]+|\d(?:\.\d+)?(?:em)?")


def formula(latex: str, opening: str) -> Document:
    """Return the `math` element, or the source as `code` if it can't be drawn. `opening` is the mark before it."""
    source: Document = {"tag": "code", "children": [latex]}
    if len(latex) > MAX_FORMULA or _DEFINES.search(latex):
        return source
    display = "block" if opening in ("$$", "\\[") else "inline"
    try:
        children = [_node(child, 0) for child in convert_to_element(latex, display=display)]
    except Exception:  # The library's errors have no common base, and bad input also raises built-in ones.
        return source
    return {"tag": "math", "display": display, "children": children}


def text_of(node: Document | str) -> str:
    return node if isinstance(node, str) else "".join(map(text_of, node["children"]))


def _node(element: Element, depth: int) -> Document:
    if depth > _MAX_DEPTH:
        raise RecursionError
    kept = {name: value for name, value in element.items() if name in _ATTRIBUTES and _VALUE.fullmatch(value)}
    if element.tag in _TOKENS:
        text = html.unescape("".join(element.itertext()))  # The library writes symbols as references.
        return {"tag": element.tag, **kept, "children": [text] if text else []}
    children = [] if element.tag == "mphantom" else [_node(child, depth + 1) for child in element]
    return {"tag": element.tag if element.tag in _LAYOUTS else "mrow", **kept, "children": children}
