import pytest
from hypothesis import given
from hypothesis import strategies as st

from retinue.catalog.secrets.placeholders import doubts, filled, take_out
from retinue.core.credential_shapes import is_credential, is_secret

RANDOM = "k3Jf9sLq0aZx7Vb2Nm5T"
UUID = "3f2a9c1e-7b4d-4e8a-9c21-5d6e7f8a9b0c"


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
        (["postgresql://app:pa/ss99word@db/x"], ["pa/ss99word"]),
        (["app:gopass77@tcp(db:3306)/shop", "--dsn-of=app:go/pass@db:3306"], ["gopass77", "app:go/pass@db:3306"]),
        (["--dbPass", "camel777", "-p", "short777", "-pshort888"], ["camel777", "short777", "short888"]),
        (["-p", "8080:80", "-p", "@shop/tools", "-port", "--bypass", "proxy", "--authMode", "oauth2"], []),
        (["npm:tools@2.1", "tools:2@sha256:9f", "http://registry:4873/@shop/tools", "http://[::1]:80/a@b"], []),
        (["--token", "${plain:ethereum}", "--cache-key=${plain:all/products}"], []),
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
        ("DBPASS", "swordfish", True),
        ("DB_PW", "swordfish", True),
        ("X-Api-Key", "swordfish", True),
        ("DATABASE_URL", "postgresql://app:swordfish@db/shop", True),
        ("STRIPE", RANDOM, True),
    ],
)
def test_a_variable_is_judged_by_its_name_and_its_value(name, value, expected):
    assert is_credential(name, value) is expected
    assert is_secret(name, value) is expected


@pytest.mark.parametrize(("name", "value"), [("AUTHENTICATION", "interactive"), ("TENANT_ID", UUID)])
def test_a_doubtful_variable_is_no_secret(name, value):
    assert (is_credential(name, value), is_secret(name, value)) == (True, False)


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        (["--authentication", "interactive"], False),
        (["--token-source=environment"], False),
        (["--password-store", "keychain"], False),
        (["--header", "X-Region: europe"], False),
        (["-p", "typescript"], False),
        (["from:support@shop.example"], False),
        ([f"https://notes.example/v1/databases/{UUID}/query"], False),
        ([f"https://sheets.example/d/{RANDOM}"], False),
        (["--auth", "hunter22"], True),
        (["--api-key", UUID], True),
        (["--dbPass", "swordfish"], True),
        (["--header", "Authorization: Bearer swordfish"], True),
        (["app:swordfish@tcp(db:3306)/shop"], True),
        ([f"https://tools.example/sk-{RANDOM}/mcp"], True),
    ],
)
def test_of_what_is_sealed_only_a_sure_credential_is_a_secret(args, expected):
    cleaned, values = take_out({"args": args})
    assert [doubts(cleaned)[name](value) for name, value in values.items()] == [expected]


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
