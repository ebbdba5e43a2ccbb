import asyncio
import os
import subprocess

import pytest
from pydantic import SecretStr

from retinue import wiring
from retinue.catalog.programs.builtin.confinement import is_reachable
from retinue.catalog.programs.context import CallContext
from retinue.catalog.programs.executor import call_program
from retinue.core.db import Database
from tests.support.installation import eventually
from tests.support.site import serving


@pytest.fixture(scope="module")
def database(new_installation):
    with new_installation() as installation:
        settings = installation.settings.model_copy(update={"outbound_allow": ["127.0.0.1"]})
        with wiring.open_database(settings) as database:
            yield database


@pytest.fixture
def cwd(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def call(database, cwd):
    def call(name, /, fails=False, context=None, **arguments):
        result = asyncio.run(call_program(context or CallContext(database, cwd), name, arguments))
        assert result.is_error is fails, result.text
        return result.text

    return call


def has_ended(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid.strip()], capture_output=True, text=True).stdout
    return state.strip()[:1] in ("", "Z")


def test_the_calculator_does_bounded_arithmetic_and_nothing_else(call):
    sums = {"(2 + 3) * sqrt(16)": "20", "0.1 + 0.2": "0.3", "2^10 + 1": "1025", "round(pi, 2)": "3.14", "-7 // 2": "-4"}
    assert {expression: call("calculator", expression=expression) for expression in sums} == sums
    for bad in (
        "9**9**9",
        "factorial(10**9)",
        "round(1, -10**9)",
        "1/0",
        "open('x')",
        "'a'*9",
        "(-1)**.5",
        "1e999",
        "",
    ):
        assert "failed with" not in call("calculator", True, expression=bad)


def test_the_time_is_told_in_a_zone(call):
    assert "+09:00" in call("current_time", timezone="Asia/Tokyo")
    assert "no time zone" in call("current_time", True, timezone="Nowhere")


def test_files_are_written_edited_read_and_found(call, cwd):
    call("write_file", path="src/a.py", content="one\r\ntwo\r\ntwo\r\n")
    call("write_file", path="b.md", content="Two")
    (cwd / "binary").write_bytes(b"two\0")
    os.mkfifo(cwd / "pipe")
    assert "2 times" in call("edit_file", True, path="src/a.py", old_text="two", new_text="2")
    call("edit_file", path="src/a.py", old_text="one\ntwo", new_text="1\n2")
    assert call("read_file", path=str(cwd / "src/a.py")) == "1\r\n2\r\ntwo\r\n"
    assert call("read_file", path="src/a.py", start_line=2, max_lines=1).endswith("Go on with start_line=3.]")
    assert call("list_files") == "b.md\nbinary\npipe\nsrc/"
    assert (call("glob_files", pattern="**/*.{py,md}"), call("glob_files", pattern="*.py")) == (
        "b.md\nsrc/a.py",
        "No file matches.",
    )
    assert call("grep_files", pattern="^two$", ignore_case=True) == "b.md:1:Two\nsrc/a.py:3:two"
    assert call("grep_files", pattern="wo", glob="*.md") == "b.md:1:Two"
    assert "not valid" in call("grep_files", True, pattern="(")
    for path in ("binary", "pipe", "src", "absent"):
        assert "failed with" not in call("read_file", True, path=path)


def test_file_programs_stay_inside_the_working_folder(call, cwd, database):
    outside = cwd.parent / "outside.txt"
    outside.write_text("private")
    (cwd / "link").symlink_to(outside)
    (cwd / "up").symlink_to(cwd.parent)
    (cwd / "dangling").symlink_to(cwd.parent / "new.txt")
    for path in ("../outside.txt", str(outside), "link", "up/outside.txt", "dangling"):
        assert "outside the working folder" in call("read_file", True, path=path)
        call("write_file", True, path=path, content="changed")
        call("edit_file", True, path=path, old_text="private", new_text="changed")
        call("grep_files", True, path=path, pattern=".")
    call("list_files", True, path="up")
    call("glob_files", True, pattern="../*")
    assert (call("grep_files", pattern="private"), call("glob_files", pattern="**")) == (
        "Nothing matches.",
        "No file matches.",
    )
    assert (outside.read_text(), (cwd.parent / "new.txt").exists()) == ("private", False)
    assert "environment.cwd" in call("list_files", True, CallContext(database))
    above_data = CallContext(database, database.settings.data.parent)
    assert "data folder" in call("write_file", True, above_data, path="data/programs/new.py", content="")


def test_file_programs_refuse_a_sqlite_file_that_is_kept_outside_the_data_folder(database, cwd):
    elsewhere = Database(database.settings.model_copy(update={"database_url": SecretStr(f"sqlite:///{cwd}/our.db")}))
    names = ("our.db", "our.db-wal", "our.db-shm", "our.db-journal", "our.db.txt")
    assert [name for name in names if is_reachable(CallContext(elsewhere, cwd), cwd / name)] == ["our.db.txt"]
    elsewhere.close()


def test_the_shell_gets_no_variables_and_reports_failure(call, cwd, monkeypatch):
    monkeypatch.setenv("SERVERS_OWN", "value")
    assert call("shell", command='pwd; echo "[$SERVERS_OWN]"; cat') == f"{cwd}\n[]"
    assert (
        call("shell", True, command="echo no >&2; exit 3")
        == "The command ended with exit status 3.\nStandard error:\nno"
    )
    assert "limit of 8 MiB" in call("shell", True, command="yes")


def test_a_commands_children_end_with_it_on_exit_timeout_and_cancellation(call, cwd, database):
    call("shell", command="sleep 100 & echo $! > exited")
    assert "so far" in call("shell", True, command="sleep 100 & echo $! > late; echo so far; wait", timeout_seconds=1)

    async def cancel():
        command = "sleep 100 & echo $! > new; mv new cancelled; wait"
        task = asyncio.create_task(call_program(CallContext(database, cwd), "shell", {"command": command}))
        await asyncio.to_thread(eventually, (cwd / "cancelled").exists)
        task.cancel()
        await task

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(cancel())
    eventually(lambda: all(has_ended((cwd / name).read_text()) for name in ("exited", "late", "cancelled")), 10)


def test_a_page_is_fetched_as_text_under_the_outbound_policy(call):
    with serving() as site:
        html = b"<title>T</title><script>x()</script><p>Caf\xe9 &amp;\n <a href='/more'>more</a></p>"
        site.pages = {
            "/": (200, {"Content-Type": "text/html; charset=latin-1"}, html),
            "/picture": (200, {"Content-Type": "image/png"}, b"\x89"),
            "/gone": (404, {}, b"Gone"),
        }
        assert call("web_fetch", url=site.url) == f"T\nCafé & more ({site.url}/more)"
        assert "not text" in call("web_fetch", True, url=f"{site.url}/picture")
        assert call("web_fetch", True, url=f"{site.url}/gone") == "HTTP 404\nGone"
        assert "not a public address" in call("web_fetch", True, url=f"http://localhost:{site.port}/")


def test_the_agent_programs_reach_the_run_and_let_its_signals_pass(call, database):
    class Pause(BaseException):
        pass

    class Agents:
        async def list(self, search):
            return f"list {search}"

        async def send_message(self, run_id, message):
            return f"{run_id} {message}"

        async def read_output(self, run_id):
            return f"output {run_id}"

        async def delegate(self, agent, task):
            raise Pause

    context = CallContext(database, agents=Agents())
    assert call("list_agents", context=context, search="a") == "list a"
    assert call("send_message", context=context, run_id="r", message="m") == "r m"
    assert call("read_run_output", context=context, run_id="r") == "output r"
    with pytest.raises(Pause):
        call("delegate", context=context, agent="a", task="t")
    assert "within an agent's run" in call("list_agents", True)
    assert "no Program" in call("absent", True)
