"""Writes YAML that reads back alike under YAML 1.2 and 1.1."""

import math
import re
from typing import Any

import yaml

from retinue.core.data.canonical import Document
from retinue.documents.yaml_reader import is_plain_text

_NEEDS_ESCAPES = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def analyze_scalar(self, scalar: str) -> Any:
        """Allow more texts to be blocks.

        PyYAML would put a whole prompt on one line for a tab, or for a space at the end of a line.
        """
        analysis = super().analyze_scalar(scalar)
        analysis.allow_block = bool(scalar.strip()) and not scalar.lstrip("\n").startswith("\t")
        return analysis


def _text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, _style(text))


def _style(text: str) -> str | None:
    if _NEEDS_ESCAPES.search(text):
        return '"'
    if "\n" in text:
        return "|"
    return None if is_plain_text(text) else "'"


_Dumper.add_representer(str, _text)


def write_yaml(value: Document) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=math.inf)
