"""Code as text and `span` elements, whose classes say how it is coloured."""

import re
import time
from functools import cache
from itertools import groupby

from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.token import Comment, Generic, Keyword, Name, Number, String

from retinue.core.data.canonical import Document

# Lexers are regular expressions, which some texts make slow. So only the much used ones run, on ordinary code, briefly.
_LANGUAGES = re.compile(
    r"bash|sh|shell|zsh|c|cpp|c\+\+|cs|csharp|css|dart|diff|docker|dockerfile|go|golang|graphql|hcl|html|ini|java"
    r"|javascript|js|json|jsx|kotlin|lua|php|powershell|py|python|r|rb|ruby|rs|rust|scala|sql|swift|terraform|toml"
    r"|ts|tsx|typescript|xml|yaml|yml"
)
_MAX_CODE = 20_000
_UNUSUAL = re.compile(r"^.{400}|\s{120}", re.MULTILINE)
_SECONDS = 0.02
_SECONDS_PER_CHARACTER = 0.00002
_CLASSES = {
    "comment": (Comment,),
    "keyword": (Keyword, Name.Tag),
    "string": (String, Generic.Inserted),
    "number": (Number,),
    "name": (Name.Function, Name.Class, Name.Builtin, Name.Attribute, Name.Decorator),
    "deleted": (Generic.Deleted,),
}


def highlighted(code: str, language: str) -> list[str | Document]:
    """Return the nodes of the code. Their texts add up to it, whether or not it could be coloured."""
    if not _LANGUAGES.fullmatch(language) or len(code) > _MAX_CODE or _UNUSUAL.search(code):
        return [code]
    lexer = _lexer(language)
    deadline = time.thread_time() + _SECONDS + _SECONDS_PER_CHARACTER * len(code)
    pieces = []
    for kind, text in lexer.get_tokens(code):
        if time.thread_time() > deadline:
            return [code]
        if text:
            pieces.append((_class_of(kind), text))
    if "".join(text for _, text in pieces) != code:
        return [code]
    nodes: list[str | Document] = []
    for name, run in groupby(pieces, lambda piece: piece[0]):
        text = "".join(text for _, text in run)
        nodes.append({"tag": "span", "class": f"code-{name}", "children": [text]} if name else text)
    return nodes


@cache
def _lexer(language: str) -> Lexer:
    name = "yaml" if language == "yml" else language
    return get_lexer_by_name(name, stripnl=False, ensurenl=False, startinline=True)


@cache
def _class_of(kind: tuple[str, ...]) -> str | None:
    return next((name for name, kinds in _CLASSES.items() if any(kind[: len(each)] == each for each in kinds)), None)
