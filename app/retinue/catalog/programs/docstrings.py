"""Reads a description, and one for each parameter, from a docstring in the Google, NumPy or Sphinx style."""

import re

_SECTION = re.compile(
    r"^(?:(?:Args|Arguments|Parameters|Returns|Raises|Yields)(?::[ \t]*$|\n-{3,})|:(?:param|returns?|raises)\b)", re.M
)


def summary(docstring: str) -> str:
    paragraphs = re.split(r"\n\s*\n", _SECTION.split(docstring, maxsplit=1)[0].strip())
    return "\n\n".join(re.sub(r"\n(?=\w)", " ", paragraph) for paragraph in paragraphs)


def parameter_description(docstring: str, name: str) -> str | None:
    section = _SECTION.search(docstring)
    deeper = r"(?:\n(?P=indent)[ \t]+\S.*)"
    styles = (
        rf"(?P<indent>[ \t]+){name}(?: \(.*?\))?:(?P<text>.*{deeper}*)",
        rf"(?P<indent>):param (?:[^:\n]* )?{name}:(?P<text>.*{deeper}*)",
        rf"(?P<indent>){name}(?: ?:.*)?(?P<text>{deeper}+)",
    )
    for style in styles:
        if section and (found := re.search(f"^{style}", docstring[section.start() :], re.M)):
            return " ".join(found["text"].split())
    return None
