import re
from pathlib import Path

import pytest

from tests.bench.__main__ import PARTS, parse

DOCS = Path(__file__).parents[2] / "docs"


def test_an_unknown_part_is_refused_with_the_names_of_the_real_ones(capsys):
    with pytest.raises(SystemExit):
        parse(["streams", "entries"])

    assert 'There is no part "entries". The parts are streams, requests' in capsys.readouterr().err


def test_the_docs_name_every_part_and_only_commands_that_are_taken():
    text = "".join(page.read_text() for page in DOCS.glob("*.md"))
    commands = re.findall(r"`scripts/bench ([^`]+)`", text)

    assert {part for command in commands for part in parse(command.split()).parts} == set(PARTS)
