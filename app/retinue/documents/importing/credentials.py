"""Finds the credentials that are written into a command's arguments or an address. It errs towards sealing."""

import re
from collections.abc import Iterator

# ${X}, ${X:-default}, ${env:X}, ${input:x}, ${{ secrets.X }}, and a value that is only $X.
REFERENCE = re.compile(
    r"\$\{\{\s*(?:\w+\.)?(?P<action>[\w-]+)\s*\}\}"
    r"|\$\{(?:\w+[:.](?!-))?(?P<braced>[\w.-]+)(?::-(?P<default>[^{}]*))?\}"
    r"|(?:^|(?<= ))\$(?P<bare>[A-Z][A-Z0-9_]*)$"
)
_TELLING = re.compile(
    r"key|token|secret|passw|passphrase|pwd|auth|credential|bearer|cookie|signature|(?<![a-z])(?:pat|sig|pass|dsn)(?![a-z])",
    re.IGNORECASE,
)
_USER = re.compile(r"://(?:[^\s/:@]*+:)?([^\s/]+)@")
_WHOLE = re.compile(r"([\w.-]++)(?:=|:(?!//))\s*(.+)", re.DOTALL)
_ASSIGNED = re.compile(r"""(?<![\w.-])([\w.-]++)["']?\s*+[=:](?!//)\s*+(?=("[^"]++"|'[^']++'|[^\s&;#"'{]++))""")
_FLAGGED = re.compile(r"""(?<!\S)(--?[\w-]++)\s++(?=([^\s-]\S*+))""")
_BEARER = re.compile(r"""(?i)\b(?:bearer|basic)\s++([^\s"']++)""")
_RUN = re.compile(r"[A-Za-z0-9_+-]{16,}+")
_RANDOM = re.compile(
    r"(?:sk|pk|gh[pousr]|xox[a-z]|glpat|github_pat)[-_]|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}$", re.IGNORECASE
)
Span = tuple[int, int]


def referred(found: re.Match[str]) -> str:
    return found["action"] or found["braced"] or found["bare"]


def is_telling(name: str) -> bool:
    return bool(_TELLING.search(name))


def is_credential(name: str, value: str) -> bool:
    return is_telling(name) or bool(spans(value[:8_192]))


def spans(text: str, flag: str = "") -> list[Span]:
    """Where the credentials are, in order. `flag` is the argument before this one."""
    references = [found.span() for found in REFERENCE.finditer(text)]
    merged: list[Span] = []
    for start, end in sorted(_candidates(text, flag)):
        if any(start < last and first < end for first, last in references):
            continue
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        elif text[start:end].strip():
            merged.append((start, end))
    return merged


def _candidates(text: str, flag: str) -> Iterator[Span]:
    if re.fullmatch(r"--?[\w-]+", flag) and is_telling(flag) and not text.startswith("--"):
        yield 0, len(text)
    if (whole := _WHOLE.fullmatch(text)) and (is_telling(whole[1]) or flag in ("--header", "-H")):
        yield whole.span(2)
    for pattern in (_USER, _BEARER):
        yield from (found.span(1) for found in pattern.finditer(text))
    for pattern in (_ASSIGNED, _FLAGGED):
        yield from (found.span(2) for found in pattern.finditer(text) if is_telling(found[1]) and _is_value(found))
    yield from (found.span() for found in _RUN.finditer(text) if _looks_random(found[0]))


def _is_value(found: re.Match[str]) -> bool:
    """The 8443 of https://auth.example:8443 is not one."""
    return not found.string.endswith(("//", "@"), 0, found.start())


def _looks_random(run: str) -> bool:
    mixed = (len(part) >= 12 and not part.isalpha() and not part.isdigit() for part in re.split(r"[-_]", run))
    return bool(_RANDOM.match(run)) or any(mixed)
