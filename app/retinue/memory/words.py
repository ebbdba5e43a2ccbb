"""The words that a text is found by. They are made here, so that both databases find the same."""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache

import snowballstemmer

MAX_WORD = 64

_IDEOGRAPHS = r"\u3005\u3400-\u9fff\U00020000-\U0003ffff"
# Han, kana, Thai, Lao, Myanmar and Khmer have no spaces between words, and Hangul joins particles to them.
_UNSPACED = rf"{_IDEOGRAPHS}\u3041-\u30fa\u30fc\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\uac00-\ud7af"
_INDIC = r"\u0900-\u0963\u0966-\u0dff"  # \w leaves out their vowel signs.
_RUNS = re.compile(rf"([{_UNSPACED}]+)|((?:[^\W_{_UNSPACED}]|[{_INDIC}])+)")
_HAN = re.compile(f"[{_IDEOGRAPHS}]")
# Accents, Hebrew and Arabic vowel points, the soft hyphen and variation selectors.
_MARKS = (*range(0x300, 0x370), *range(0x5B0, 0x5BE), *range(0x64B, 0x653), 0xAD, *range(0xFE00, 0xFE10))
_PLAIN = dict.fromkeys(_MARKS, "") | str.maketrans({"ø": "o", "ł": "l", "đ": "d", "\u0131": "i", "æ": "ae", "œ": "oe"})
_FILLERS = """
    a about am an and any are as at be been but by can could d did do does for from had has have he her him his how i
    if in into is it its ll m me my of on or our please re s she should so t than that the their them then there these
    they this those to ve was we were what when where which who why with would you your
"""
_STOP_WORDS = frozenset(_FILLERS.split())


def words(text: str) -> list[str]:
    """Return the text's words, each once and in order, without case, accents or English endings."""
    folded = unicodedata.normalize("NFKD", text).casefold().translate(_PLAIN)
    return list(dict.fromkeys(_words(unicodedata.normalize("NFC", folded))))


def _words(text: str) -> Iterator[str]:
    for unspaced, word in _RUNS.findall(text):
        if unspaced:
            yield from (unspaced[start : start + 2] for start in range(max(len(unspaced) - 1, 1)))
            yield from _HAN.findall(unspaced)
        elif word not in _STOP_WORDS:
            yield _stem(word[:MAX_WORD])


@lru_cache(maxsize=50_000)
def _stem(word: str) -> str:
    # A stemmer has state, so threads can't share one.
    return str(snowballstemmer.stemmer("english").stemWord(word))
