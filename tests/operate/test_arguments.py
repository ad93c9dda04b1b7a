"""The command line as people type it."""

import json
import logging
import re

import pytest

import fastlock
from fastlock._cli import SUBCOMMANDS, _parse, main
from tests.operate import command


@pytest.fixture(autouse=True)
def _restore_logging():
    yield
    logging.getLogger("fastlock").setLevel(logging.NOTSET)


@pytest.mark.parametrize(
    ("typed", "wait", "words"),
    [
        ("run job ls -l --m -n", None, "ls -l --m -n"),
        ("run -w 5m job git log -- a", 300, "git log -- a"),
        ("run -xw1.5 job -- -odd --", 1.5, "-odd --"),
        ("run job --wait=1h -- ls -w 2", 3600, "ls -w 2"),
        ("run job -w 200ms ls --help", 0.2, "ls --help"),
        ("-u localhost run job ls", None, "ls"),
    ],
)
def test_the_command_begins_at_the_first_word_after_the_name(typed, wait, words):
    options = _parse(typed.split())
    assert (options.name, options.wait, options.command) == ("job", wait, words.split())


def test_verbose_says_what_happens_and_c_uses_the_shell(server, client):
    place = f"{server.host}:{server.port}"
    done = command.fastlock("-u", place, "run", "--verbose", "job", "-c", "echo a | tr a b")
    assert (done.returncode, done.stdout) == (0, "b\n")
    assert re.fullmatch(r"fastlock: running \S+ under lock 'job', after [0-9.]+ s\n", done.stderr)
    with client.get_lock("job"):
        done = command.fastlock("run", "-vnu", place, "job", "true")
    assert done.returncode == 1 and "gave up on busy lock 'job'" in done.stderr


def test_the_urls_options_reach_every_subcommand(server, admin, connect, capsys):
    url = f"{server.url}?prefix=a[:&watchdog_lease=10m&allow_eviction=true"
    admin.config_set("maxmemory", "50mb")
    admin.config_set("maxmemory-policy", "volatile-lru")
    hold = connect(url).get_lock("job").lock()
    assert main(["-u", url, "ls", "--json"]) == 0
    assert [one["name"] for one in json.loads(capsys.readouterr().out)] == ["job"]
    assert command.fastlock("run", "-n", "-u", url, "job", "true").returncode == 1
    assert main(["unlock", "-f", "-u", url, "job"]) == 0 and not admin.exists("a[:job")
    assert main(["doctor", "-u", url]) == 0 and "warn  eviction" in capsys.readouterr().out
    assert main(["doctor", "-u", f"{url}&replicas=1&timeout=0.2"]) == 1
    assert "FAIL  replicas" in capsys.readouterr().out
    with pytest.raises(fastlock.LockLost):
        hold.unlock()


def test_the_version_and_the_help(capsys):
    for option in ("--version", "--help"):
        with pytest.raises(SystemExit, match="0"):
            main([option])
    shown = " ".join(capsys.readouterr().out.split())
    assert shown.startswith(f"fastlock {fastlock.__version__} ")
    assert all(f"{name} {summary}" in shown for name, summary in SUBCOMMANDS.items())
