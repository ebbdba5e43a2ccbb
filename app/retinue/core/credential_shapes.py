"""Tells what looks like a credential: by a variable's name, or within a command's arguments or an address.

It errs towards sealing. But a secret is taken out of every result, so what is plainly a setting is left alone.
"""

import re
from collections.abc import Iterator

# ${X}, ${X:-default}, ${env:X}, ${input:x}, ${{ secrets.X }}, and a value that is only $X.
REFERENCE = re.compile(
    r"\$\{\{\s*(?:\w+\.)?(?P<action>[\w-]+)\s*\}\}"
    r"|\$\{(?:\w+[:.](?!-))?(?P<braced>[\w.-]+)(?::-(?P<default>[^{}]*))?\}"
    r"|(?:^|(?<= ))\$(?P<bare>[A-Z][A-Z0-9_]*)$"
)
_TELLING = re.compile(
    r"key|token|secret|passw|passphrase|passcode|pwd|auth|credential|bearer|cookie|signature"
    r"|(?<![a-z])(?:pat|sig|pass|pw|pin|dsn)(?![a-z])",
    re.IGNORECASE,
)
_INNOCENT_WORD = re.compile(
    r"author(?!i[sz])|key(?:word|board|cloak|space|ring|vault)|(?:mon|tur|hot)key|tokeni[sz]er|(?:max|min)[\w-]{0,20}?tokens"
    r"|(?:sort|primary|foreign|partition|project|space)[_-]?key",
    re.IGNORECASE,
)
# AUTH_MODE, --token-file and --no-auth are about a credential, and are not one.
_ABOUT_ONE = re.compile(
    r"^--?(?:no|disable|enable|skip)-|(?:auth|token)[_-](?:url|uri|endpoint|host|domain)$"
    r"|[_.-](?:mode|type|method|scheme|file|dir|provider|scopes?|name|user(?:name)?|ttl|timeout|limit|enabled)$",
    re.IGNORECASE,
)
_USUAL_HEADER = re.compile(r"accept[\w-]*|content-[\w-]+|user-agent|cache-control|[\w-]*version", re.IGNORECASE)
_SETTING = re.compile(r"(?i:true|false|none|null)|\$(?:[A-Z_][A-Z0-9_]*|\d)")
# Before the @ of a web address a token may stand alone. Elsewhere that is only a user's name.
_LOGIN = re.compile(r"(?:://[^\s/:@]*+:|https?://(?![^\s/:@]*+:))([^\s/]+)@")
_HOST = re.compile(r"://(?:[^\s/]*@)?([^\s/?#;]*+)")
_PATH = re.compile(r"(?:--?[\w-]+=)?(?:~|\.{1,2})?/[^?=]*")
_WHOLE = re.compile(r"([\w.-]++)(?:=|:(?!//))\s*(.+)", re.DOTALL)
_ASSIGNED = re.compile(r"""(?<![\w.-])([\w.-]++)["']?\s*+[=:](?!//)\s*+(?=("[^"]++"|'[^']++'|[^\s&;#"'{]++))""")
_FLAGGED = re.compile(r"""(?<!\S)(--?[\w-]++)\s++(?=([^\s-]\S*+))""")
_BEARER = re.compile(r"""(?i)\b(?:bearer|basic)\s++([^\s"']++)""")
_RUN = re.compile(r"[A-Za-z0-9_+-]{16,}+")
_RANDOM = re.compile(
    r"(?:sk|pk|gh[pousr]|xox[a-z]|glpat|github_pat)[-_]|(?-i:eyJ|AKIA|AIza)"
    r"|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}$",
    re.IGNORECASE,
)
Span = tuple[int, int]


def referred(found: re.Match[str]) -> str:
    return found["action"] or found["braced"] or found["bare"]


def is_telling(name: str) -> bool:
    return bool(_TELLING.search(_INNOCENT_WORD.sub("_", name))) and not _ABOUT_ONE.search(name)


def is_credential(name: str, value: str) -> bool:
    return is_telling(name) or bool(spans(value[:8_192]))


def spans(text: str, flag: str = "", holes: re.Pattern[str] | None = None) -> list[Span]:
    """Where the credentials are, in order. `flag` is the argument before this one, and `holes` are filled later."""
    references = [found.span() for pattern in (REFERENCE, holes) if pattern for found in pattern.finditer(text)]
    merged: list[Span] = []
    for start, end in sorted(_candidates(text, flag)):
        if end - start > 1 and text[start] == text[end - 1] and text[start] in "\"'":
            start += 1
            end -= 1
        if _SETTING.fullmatch(text, start, end) or any(start < last and first < end for first, last in references):
            continue
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        elif text[start:end].strip():
            merged.append((start, end))
    return merged


def _candidates(text: str, flag: str) -> Iterator[Span]:
    if re.fullmatch(r"--?[\w-]+", flag) and is_telling(flag) and not text.startswith("--"):
        yield 0, len(text)
    if whole := _WHOLE.fullmatch(text):
        is_own_header = flag in ("--header", "-H") and not _USUAL_HEADER.fullmatch(whole[1])
        is_login = flag in ("--user", "-u") and text[whole.end(1)] == ":"
        if is_telling(whole[1]) or is_own_header or is_login:
            yield whole.span(2)
    for pattern in (_LOGIN, _BEARER):
        yield from (found.span(1) for found in pattern.finditer(text))
    for pattern in (_ASSIGNED, _FLAGGED):
        yield from (found.span(2) for found in pattern.finditer(text) if is_telling(found[1]) and _is_value(found))
    yield from _random_runs(text)


def _random_runs(text: str) -> Iterator[Span]:
    """A file's path, a host's name and the digest that pins a package look random too, and are no secret."""
    if _PATH.fullmatch(text):
        return
    hosts = [found.span(1) for found in _HOST.finditer(text)]
    for found in _RUN.finditer(text):
        is_digest = text.endswith(("@", "sha256:"), 0, found.start())
        if _looks_random(found[0]) and not is_digest and not any(start <= found.start() < end for start, end in hosts):
            yield found.span()


def _is_value(found: re.Match[str]) -> bool:
    """The 8443 of https://auth.example:8443 is not one."""
    return not found.string.endswith(("//", "@"), 0, found.start())


def _looks_random(run: str) -> bool:
    mixed = (len(part) >= 12 and not part.isalpha() and not part.isdigit() for part in re.split(r"[-_]", run))
    return bool(_RANDOM.match(run)) or any(mixed)
