"""Keeps a line of front matter that could not be read from giving an agent more tools than its author meant."""

import re
from collections.abc import Iterator
from difflib import get_close_matches

from retinue.catalog.front_matter import FrontMatter
from retinue.imports.formats.fields import Fields, folded
from retinue.imports.formats.reading import AgentReading
from retinue.spec.access import AccessMode

_ALLOWING = ("tools", "allowedtools")
_DENYING = ("disallowedtools", "deniedtools", "disabledtools", "excludedtools", "disallowed")
# Such a line, inside the text of the key above it, was probably meant as a key.
_SWALLOWED = re.compile(
    r"(?:^[^\w\n]*|\s(?=\S*tools:[A-Z]))((?:(?:dis)?allowed[-_ ]?[Tt]|t)ools)(?: ?[:=]| +(?:[A-Z\[]|mcp__))",
    re.MULTILINE,
)
_ABOUT_TOOLS = re.compile(
    r"\W*((?:(?:(?:dis)?allowed|denied|disabled|excluded|available|only)[-_ ]?)?tools?)(?![a-z])(.*)", re.IGNORECASE
)
# What follows that word in a sentence: its end, or a word in lower case.
_PROSE = re.compile(r"""[.!?)"']+(?:\s|$)|(?:'s)?(?:,? +\(?|-)([a-z]+)(?![\w/(])""")
_LIST_OF_WORDS = re.compile(r" +[\w-]+(?: *, *[\w-]+)*,?")
_USUAL_TOOLS = frozenset(
    ("read", "grep", "glob", "ls", "bash", "shell", "edit", "write", "search", "fetch", "webfetch", "websearch", "none")
)
_HAVE_TOOLS_OF_THEIR_OWN = ("mcpservers", "hooks", "metadata", "handoffs")


def withhold_if_in_doubt(agent: AgentReading, front: FrontMatter, head: Fields) -> None:
    """Leave the agent no tools, with a note, if something that may have limited them was not read."""
    takes_all = agent.tools_mode is AccessMode.ALL
    if front.unread:
        agent.notes.append(
            f"Some lines of its front matter could not be read, the first beginning {_first_unread_word(front)}."
        )
    unread = [*_unread_keys(head), *_folded_keys(front)]
    doubts = [name for name in unread if takes_all or folded(name) not in _ALLOWING]
    if agent.tools_mode is AccessMode.NONE or not (doubts or (front.unread and (takes_all or _denies(front)))):
        return
    agent.tools_mode = AccessMode.NONE
    agent.tools = []
    what = f'A line that seems to mean "{doubts[0]}"' if doubts else "A line that could not be read"
    agent.notes.append(f"{what} may limit its tools, so it gets none. Mend the file, or select its tools afterwards.")


def _first_unread_word(front: FrontMatter) -> str:
    """Quote the first word of the first unread line. The rest is left out, since it may hold a credential."""
    word = re.split(r"[^A-Za-z-]", front.unread[0].lstrip("- "))[0]
    return f'"{word[:20]}"'


def _denies(front: FrontMatter) -> bool:
    return "disallowedtools" in map(folded, front.rewritten) or any("disallow" in line.lower() for line in front.unread)


def _unread_keys(head: Fields) -> list[str]:
    """Return the keys for tools that are misspelt, or that ended up inside another key's value."""
    found = []
    for key in head.unasked():
        if near := get_close_matches(folded(key), (*_ALLOWING, *_DENYING), n=1, cutoff=0.8):
            found.append("tools" if near[0] in _ALLOWING else "disallowedTools")
    for key, value in head.data.items():
        if isinstance(value, str):
            found += _SWALLOWED.findall(value)
        elif isinstance(value, dict) and folded(key) not in _HAVE_TOOLS_OF_THEIR_OWN:
            found += [name for name in value if folded(name) in (*_ALLOWING, *_DENYING)]
    return found


def _folded_keys(front: FrontMatter) -> Iterator[str]:
    """Yield a key for each line that continues another key's text, begins with "tools", and is no sentence."""
    for key, line in front.continuations():
        found = _ABOUT_TOOLS.match(line)
        if not found or folded(key) in _HAVE_TOOLS_OF_THEIR_OWN:
            continue
        word, rest = found.groups()
        prose = _PROSE.match(rest)
        if not prose or prose[1] in _USUAL_TOOLS or _LIST_OF_WORDS.fullmatch(rest):
            yield "disallowedTools" if f"{folded(word).removesuffix('s')}s" in _DENYING else "tools"
