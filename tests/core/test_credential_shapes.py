import pytest
from hypothesis import given
from hypothesis import strategies as st

from retinue.catalog.secrets.placeholders import filled, take_out
from retinue.core.credential_shapes import is_credential

RANDOM = "k3Jf9sLq0aZx7Vb2Nm5T"


@pytest.mark.parametrize(
    ("args", "sealed"),
    [
        (["--password", "correct horse"], ["correct horse"]),
        (["--api-key=swordfish", "--port", "8080"], ["swordfish"]),
        (["postgresql://app:swordfish@db.internal/shop"], ["swordfish"]),
        (["mysql://me:pw@db/shop"], ["pw"]),
        (["redis://:swordfish@cache:6379"], ["swordfish"]),
        (["Server=db;User Id=app;Password=swordfish;"], ["swordfish"]),
        (["https://tools.example/mcp?profile=shop&api_key=swordfish"], ["swordfish"]),
        ([f"https://tools.example/s/{RANDOM}/mcp"], [RANDOM]),
        (["run", "-e", "GITHUB_TOKEN=swordfish", "-e", "NODE_ENV=production"], ["swordfish"]),
        (["--header", "Authorization: Bearer swordfish"], ["Bearer swordfish"]),
        (["--config", '{"apiKey": "swordfish", "region": "europe"}'], ["swordfish"]),
        (["-u", "app:swordfish"], ["swordfish"]),
        (["postgresql://postgres@localhost/shop", "git+ssh://git@host.example/tools"], []),
        (["--auth-mode", "oauth2", "--max-tokens", "100000", "--no-auth", "/srv/files"], []),
        (["--author", "Marketing", "--keyword", "refunds", "--use-token", "false"], []),
        (["-H", "Content-Type: application/json", "--header", "Authorization:${AUTH_HEADER}"], []),
        ([f"/nix/store/{RANDOM}-tools/bin/serve", f"--root=/srv/{RANDOM}"], []),
        ([f"tools@sha256:{'9f' * 32}", f"git+https://host.example/tools@{'9f' * 20}"], []),
        ([f"https://{RANDOM}.host.example/mcp"], []),
    ],
)
def test_credentials_are_found_in_arguments_and_settings_are_left(args, sealed):
    assert list(take_out({"args": args})[1].values()) == sealed


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("NODE_ENV", "production", False),
        ("GIT_AUTHOR_NAME", "Support", False),
        ("AUTH_MODE", "disabled", False),
        ("MEMORY_FILE_PATH", "/srv/memory.json", False),
        ("Content-Type", "application/json", False),
        ("PGPASSWORD", "swordfish", True),
        ("DB_PW", "swordfish", True),
        ("X-Api-Key", "swordfish", True),
        ("DATABASE_URL", "postgresql://app:swordfish@db/shop", True),
        ("STRIPE", RANDOM, True),
    ],
)
def test_a_variable_is_judged_by_its_name_and_its_value(name, value, expected):
    assert is_credential(name, value) is expected


_PIECES = [
    "--token",
    "password",
    "=",
    ":",
    "://",
    "@",
    "/",
    "?",
    "&",
    " ",
    '"',
    "Bearer ",
    "https",
    "swordfish",
    RANDOM,
]


@given(st.lists(st.lists(st.sampled_from(_PIECES), max_size=8).map("".join), max_size=4))
def test_filling_in_gives_back_what_was_typed_and_saving_again_seals_no_more(args):
    cleaned, values = take_out({"args": args})
    assert [filled(text, values) for text in cleaned["args"]] == args
    assert take_out(cleaned) == (cleaned, {})
