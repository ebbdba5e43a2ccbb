"""Commands in the real bubblewrap."""

import asyncio
import socket
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from retinue.catalog.programs.commands import Surroundings, run_in
from retinue.catalog.programs.sandbox import Sandbox, narrowest
from retinue.core.problems import Refused
from retinue.spec.environment import SecretRef
from tests.support.installation import eventually, unique

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Bubblewrap is for Linux")


@pytest.fixture(scope="module")
def database(shared):
    with shared.database() as database:
        yield database


@pytest.fixture
def start(database, tmp_path):
    def start(script, cwd=tmp_path, env=None, seconds=60, **sandbox):
        return run_in(database, Surroundings(Sandbox(**sandbox), env or {}), ["/bin/bash", "-c", script], cwd, seconds)

    return start


@pytest.fixture
def run(start):
    return lambda *args, **options: asyncio.run(start(*args, **options))


def command_lines():
    lines = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            lines.append(file.read_bytes().decode(errors="replace"))
    return lines


def test_only_the_working_folder_is_writable_and_only_given_folders_are_seen(run, tmp_path):
    work, given, other = folders = [tmp_path / name for name in ("work", "given", "other")]
    for folder in folders:
        folder.mkdir()
        (folder / "note").write_text(f"{folder.name}\n")
    kept = f"/ /usr /etc /proc/sys/kernel/core_pattern {given}"
    outcome = run(
        f"echo made > made; cat ../*/note; for d in . {kept}; do test -w $d && echo writes $d; done;"
        "echo scratch > ../other; grep CapEff /proc/self/status",
        work,
        read_only=(str(given),),
    )
    assert outcome.stdout.splitlines() == ["given", "work", "writes .", "CapEff:\t" + "0" * 16]
    assert ((work / "made").read_text(), other.is_dir()) == ("made\n", True)


def test_the_data_folder_and_a_home_are_empty_and_stay_put_inside_the_working_folder(run, shared, monkeypatch):
    home = shared.folder / unique("people") / "me"
    home.mkdir(parents=True)
    (home / "diary").touch()
    monkeypatch.setenv("HOME", str(home))
    script = f"ls -A data; ls -A {home}; touch data/new; mv {home.parent} moved; ls -d outside /home /root"
    outcome = run(script, shared.folder)

    assert outcome.stdout == "outside\n"
    assert ((shared.data / "instance.key").exists(), (shared.data / "new").exists()) == (True, False)
    assert (home / "diary").exists()
    for folder, cause in ((shared.data, "data folder"), (home, "home folder"), (Path("/"), "holds the system")):
        with pytest.raises(Refused, match=cause):
            run("true", folder)


def test_there_is_no_network_unless_the_profile_gives_it(run):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        script = f"echo > /dev/tcp/127.0.0.1/{listener.getsockname()[1]} && echo reached"
        assert [run(script, network=network).stdout for network in (False, True)] == ["", "reached\n"]


def test_it_gets_its_own_variables_and_they_do_not_act_on_bubblewrap(run, monkeypatch):
    monkeypatch.setenv("OF_THE_SERVER", "1")
    outcome = run('compgen -e; echo "$ODD"', env={"ODD": "--bind / /\n$(x) é", "LD_PRELOAD": "/no/such.so"})
    names = ["HOME", "LANG", "LD_PRELOAD", "ODD", "PATH", "PWD", "SHLVL"]
    assert outcome.stdout.splitlines() == [*names, "--bind / /", "$(x) é"]
    assert outcome.stderr.count("/no/such.so") == 1  # The loader's complaint, for bash alone.


@pytest.mark.parametrize("ending", ["timeout", "cancel"])
def test_the_whole_tree_ends_and_no_command_line_has_the_secret(start, api, ending):
    name, value, marker = unique("secret"), unique("value"), unique("sleeper")
    api.ok("createSecret", id=name, value=value)

    def sleepers():
        return [line for line in command_lines() if line.startswith(marker)]

    async def scenario():
        script = f"setsid bash -c 'exec -a {marker} sleep 100' & wait"
        seconds = 1 if ending == "timeout" else 60
        task = asyncio.create_task(start(script, env={"KEY": SecretRef(secret=name)}, seconds=seconds))
        if ending == "timeout":
            outcome = await task
            assert ("did not finish" in outcome.failure, outcome.result().unanswered) == (True, True)
        else:
            await asyncio.to_thread(eventually, sleepers)
            assert value not in "".join(command_lines())
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)

    asyncio.run(scenario())
    eventually(lambda: not sleepers(), 20)


@pytest.mark.parametrize("program", [None, "#!/bin/sh\necho 'bwrap: No permissions' >&2; exit 1"])
def test_without_a_working_bubblewrap_nothing_runs(run, tmp_path, monkeypatch, program):
    if program:
        (tmp_path / "bwrap").write_text(program)
        (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Refused, match="No permissions" if program else "no bwrap"):
        run(": > ran")
    assert not (tmp_path / "ran").exists()


def test_two_sandboxes_leave_what_both_allow():
    wide, other = Sandbox.reading(["/a", "/a/x", "/b/c"], True), Sandbox.reading(["/a/d", "/b", "/e"], False)
    assert narrowest(wide, other) == Sandbox(read_only=("/a/d", "/b/c"))
    assert (narrowest(None, wide), narrowest(None)) == (Sandbox(network=True, read_only=("/a", "/b/c")), None)
