import re
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from retinue.catalog.mcp.tools import object_schema
from retinue.spec.tool_names import catalog_name

SERVERS = st.sampled_from(["a", "a_b", "a-", "s" * 32])
NAMES = st.text() | st.text("ab_.-", max_size=4) | st.text("x", min_size=28, max_size=70)


@given(st.sets(st.tuples(SERVERS, NAMES)))
def test_names_are_distinct_acceptable_and_tell_their_server(tools):
    names = {catalog_name(server, name): server for server, name in tools}
    assert len(names) == len(tools)
    for name, server in names.items():
        assert re.fullmatch(r"[a-zA-Z][a-zA-Z0-9_-]{0,63}", name)
        assert name.partition("__")[0] == server


def test_a_name_is_plain_where_it_can_be_and_no_tool_can_take_a_derived_one():
    assert catalog_name("files", "read-File_2") == "files__read-File_2"
    derived = catalog_name("files", "read.file")
    assert derived.startswith("files__read_file-")
    assert catalog_name("files", derived.removeprefix("files__")) != derived


@pytest.mark.parametrize("schema", [None, [], {}, {"type": "string", "properties": 1}, {"default": "\x00"}])
def test_an_odd_schema_becomes_an_object_schema(schema):
    assert object_schema(schema) == {"type": "object", "properties": {}}


def test_no_sdk_is_imported_before_its_first_use():
    sdks = {"mcp", "pydantic_ai", "openai", "anthropic", "a2a", "acp", "slack_sdk", "telegram", "authlib"}
    program = f"import sys, retinue.main; assert not {sdks} & sys.modules.keys(), {sdks} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", program], check=True)
