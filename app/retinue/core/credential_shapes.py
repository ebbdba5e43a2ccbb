"""Recognises credentials: by a variable's name, or within a command's arguments or an address.

There are two questions. Sealing a doubtful value does no harm, so `spans` and `is_credential` err towards yes.
Redacting one from every result would garble the results, so `is_secret` and `is_secret_at` need more evidence.
"""

import re
from collections.abc import Iterator

# ${X}, ${X:-default}, ${env:X}, ${input:x}, ${{ secrets.X }}, and a value that is only $X.
REFERENCE = re.compile(
    r"\$\{\{\s*(?:\w+\.)?(?P<action>[\w-]+)\s*\}\}"
    r"|\$\{(?:\w+[:.](?!-))?(?P<braced>[\w.-]+)(?::-(?P<default>[^{}]*))?\}"
    r"|(?:^|(?<= ))\$(?P<bare>[A-Z][A-Z0-9_]*)$"
)
PLAIN = re.compile(r"\$\{plain:(?P<plain>[^{}]+)\}")  # Marks a value as not being a credential.
_TELLING = re.compile(
    r"key|token|secret|passw|passphrase|passcode|pwd|auth|credential|bearer|cookie|signature"
    r"|(?<![a-z])(?:pat|sig|pin|dsn)(?![a-z])|(?:pass|pw|creds?)(?![a-z])",
    re.IGNORECASE,
)
# A name's last word says what its value is. The value of --authentication or TOKEN_SOURCE may well be a setting.
_CREDENTIAL_NAME = re.compile(
    r"passw(?!ord[_.-](?:store|source|policy))|(?:key|token|secret|pass|phrase|code|pwd?|authori[sz]ation|cred(?:ential)?"
    r"|bearer|cookie|signature|pat|sig|pin|dsn)s?[_.-]?\d*$",
    re.IGNORECASE,
)
_WORDS = re.compile(r"(?:(?:[A-Z]?[a-z]{2,15}+|[A-Z]{2,15}+)(?![a-z])[_ ,.-]?){1,4}\d?|\d+")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_INNOCENT_WORD = re.compile(
    r"author(?!i[sz])|key(?:word|board|cloak|space|ring|vault)|(?:mon|tur|hot)key|tokeni[sz]er|(?:max|min)[\w-]{0,20}?tokens"
    r"|(?:sort|primary|foreign|partition|project|space)[_-]?key|(?:by|com|sur|over|multi)pass|sacred",
    re.IGNORECASE,
)
# AUTH_MODE, --token-file and --no-auth are about a credential, and are not one.
_ABOUT_A_CREDENTIAL = re.compile(
    r"^--?(?:no|disable|enable|skip)-|(?:auth|token)[_-](?:url|uri|endpoint|host|domain)$"
    r"|[_.-](?:mode|type|method|scheme|file|dir|provider|scopes?|name|user(?:name)?|ttl|timeout|limit|enabled)$",
    re.IGNORECASE,
)
_USUAL_HEADER = re.compile(r"accept[\w-]*|content-[\w-]+|user-agent|cache-control|[\w-]*version", re.IGNORECASE)
_SETTING = re.compile(r"(?i:true|false|none|null)|\$(?:[A-Z_][A-Z0-9_]*|\d)")
# Before the @ of a web address a token may stand alone. Elsewhere that is only a user's name.
_LOGIN = re.compile(r"(?:://[^\s/:@]*+:|https?://(?![^\s/:@]*+:))([^\s/]+)@")
_LOGIN_WITH_SLASH = re.compile(r"://[^\s/:@\[]*+:(?!\d++/)([^\s@]{1,256}+)@")
# app:password@tcp(db) has no scheme. npm:tools@2 and tools:1@sha256:... are packages.
_BARE_LOGIN = re.compile(
    r"""(?<![^\s="'])(?!mailto:|npm:|jsr:|git(?:hub|lab):)[\w.-]++:(?!//)((?:(?!://)[^\s@]){1,256}+)@"""
    r"(?!sha256:|latest$|v?\d++(?:\.\d++){0,2}$)"
)
_SERVICE = re.compile(r"[\w.-]*+[(:/]")  # What follows a login, unlike the mail address in from:ann@shop.example.
# -p gives a password to some programs, and a port, a path or a package to others.
_NO_PASSWORD = re.compile(r"[\d.:]+(?:/\w+)?|[@/.~-].*")
_ATTACHED = re.compile(r"-p(?!ort)(?=[a-z-]*+[^a-z=-])(\S+)")
_HOST = re.compile(r"://(?:[^\s/]*@)?([^\s/?#;]*+)")
_PATH = re.compile(r"(?:--?[\w-]+=)?(?:~|\.{1,2})?/[^?=]*")
_WHOLE = re.compile(r"([\w.-]++)(?:=|:(?!//))\s*(.+)", re.DOTALL)
_ASSIGNED = re.compile(r"""(?<![\w.-])([\w.-]++)["']?\s*+[=:](?!//)\s*+(?=("[^"]++"|'[^']++'|[^\s&;#"'{]++))""")
_FLAGGED = re.compile(r"""(?<!\S)(--?[\w-]++)\s++(?=("[^"]++"|'[^']++'|[^\s-]\S*+))""")
_BEARER = re.compile(r"""(?i)\b(?:bearer|basic)\s++([^\s"']++)""")
_RUN = re.compile(r"[A-Za-z0-9_+-]{16,}+")
_ISSUED = re.compile(r"(?i:sk|pk|gh[pousr]|xox[a-z]|glpat|github_pat)[-_]|eyJ|AKIA|AIza")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
Span = tuple[int, int]


def referred(found: re.Match[str]) -> str:
    return found["action"] or found["braced"] or found["bare"]


def is_telling(name: str) -> bool:
    words = _HUMP.sub("_", _INNOCENT_WORD.sub("_", name))
    return bool(_TELLING.search(words)) and not _ABOUT_A_CREDENTIAL.search(_HUMP.sub("_", name))


def is_credential(name: str, value: str) -> bool:
    return is_telling(name) or bool(spans(value[:8_192]))


def is_secret(name: str, value: str) -> bool:
    """Tell whether the value of a variable or a header that nobody has marked should be redacted from results."""
    if is_telling(name):
        return _is_sure(name, value)
    start = value[:8_192]
    is_id = _HUMP.sub("_", name).lower().endswith(("_id", "-id"))
    is_random = not is_id and any(_random_runs(start))
    return is_credential(name, value) and (is_random or is_secret_at(start, (0, len(start))))


def is_secret_at(text: str, span: Span, flag: str = "") -> bool:
    """Tell whether this part of an argument or an address should be redacted from results.

    Looking random is not enough, since ids do too.
    """
    return any(is_sure and start < span[1] and span[0] < end for (start, end), is_sure in _candidates(text, flag))


def spans(text: str, flag: str = "", holes: re.Pattern[str] | None = None) -> list[Span]:
    """Return the start and end of each credential in the text, in order.

    `flag` is the argument before this one. `holes` matches placeholders that are filled in later, which are skipped.
    """
    references = [found.span() for pattern in (REFERENCE, PLAIN, holes) if pattern for found in pattern.finditer(text)]
    merged: list[Span] = []
    for (start, end), _ in sorted(_candidates(text, flag)):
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


def _candidates(text: str, flag: str) -> Iterator[tuple[Span, bool]]:
    """Yield the span of each possible credential, and whether it surely is one."""
    if re.fullmatch(r"--?[\w-]+", flag) and is_telling(flag) and not text.startswith("--"):
        yield (0, len(text)), _is_sure(flag, text)
    if flag in ("-p", "-P") and not _NO_PASSWORD.fullmatch(text):
        yield (0, len(text)), False
    if attached := _ATTACHED.fullmatch(text):
        yield attached.span(1), False
    if whole := _WHOLE.fullmatch(text):
        if flag in ("--user", "-u") and text[whole.end(1)] == ":":
            yield whole.span(2), True
        elif is_telling(whole[1]):
            yield whole.span(2), _is_sure(whole[1], whole[2])
        elif flag in ("--header", "-H") and not _USUAL_HEADER.fullmatch(whole[1]):
            yield whole.span(2), any(_looks_random(run) and not _UUID.fullmatch(run) for run in _RUN.findall(whole[2]))
    for pattern in (_LOGIN, _LOGIN_WITH_SLASH, _BEARER):
        yield from ((found.span(1), True) for found in pattern.finditer(text))
    yield from ((found.span(1), bool(_SERVICE.match(text, found.end()))) for found in _BARE_LOGIN.finditer(text))
    for pattern in (_ASSIGNED, _FLAGGED):
        for found in pattern.finditer(text):
            if is_telling(found[1]) and _is_value(found):
                yield found.span(2), _is_sure(found[1], found[2].strip("\"'"))
            elif found[1] in ("-p", "-P") and not _NO_PASSWORD.fullmatch(found[2]):
                yield found.span(2), False
    yield from _random_runs(text)


def _is_sure(telling_name: str, value: str) -> bool:
    return bool(_CREDENTIAL_NAME.search(telling_name)) or not _WORDS.fullmatch(value)


def _random_runs(text: str) -> Iterator[tuple[Span, bool]]:
    """Yield the span of each random-looking word, and whether it begins like a known kind of token.

    A file's path, a host's name and the digest that pins a package look random too, but are no secret and are skipped.
    """
    if _PATH.fullmatch(text):
        return
    hosts = [found.span(1) for found in _HOST.finditer(text)]
    for found in _RUN.finditer(text):
        is_digest = text.endswith(("@", "sha256:"), 0, found.start())
        if _looks_random(found[0]) and not is_digest and not any(start <= found.start() < end for start, end in hosts):
            yield found.span(), bool(_ISSUED.match(found[0]))


def _is_value(found: re.Match[str]) -> bool:
    """Tell a name and its value from a host and its port, as in https://auth.example:8443."""
    return not found.string.endswith(("//", "@"), 0, found.start())


def _looks_random(run: str) -> bool:
    mixed = (len(part) >= 12 and not part.isalpha() and not part.isdigit() for part in re.split(r"[-_]", run))
    return bool(_ISSUED.match(run) or _UUID.fullmatch(run)) or any(mixed)
