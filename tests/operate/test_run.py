import json
import os
import pty
import select
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress

import pytest

from tests.operate.command import FASTLOCK, assert_one_line, environment, fastlock
from tests.support.tools import require
from tests.support.waiting import wait_until

# Prints its pid and that of a child, and then waits for the child.
FAMILY = "sleep 100 & echo $$ $!; wait"


@pytest.fixture
def start(server):
    with ExitStack() as stack:

        def start(*arguments, before=(), **options):
            process = subprocess.Popen(
                [*before, *FASTLOCK, "run", *map(str, arguments)],
                env=environment(FASTLOCK_URL=server.url),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                start_new_session=True,
                **options,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start


def run(server, *arguments, **options):
    return fastlock("run", "--url", server.url, *arguments, **options)


def state_of(pid):
    listing = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return listing.stdout.strip()[:1]


def wait_for_end(pids):
    assert pids
    wait_until(lambda: all(state_of(pid) in ("", "Z") for pid in pids), 30)


def test_the_command_gets_its_arguments_streams_and_descriptors(server, admin, tmp_path):
    program = "import os, sys; print(sys.argv[2:], input()); os.write(int(sys.argv[1]), b'x')"
    with (tmp_path / "extra").open("w") as extra:
        command = (sys.executable, "-c", program, extra.fileno(), "-n", "--", "a b;$x")
        done = run(server, "job", "--", *command, input="in\n", pass_fds=[extra.fileno()])
    assert (done.returncode, done.stdout, done.stderr) == (0, "['-n', '--', 'a b;$x'] in\n", "")
    assert (tmp_path / "extra").read_text() == "x"
    assert admin.keys() == []


@pytest.mark.parametrize(("script", "status"), [("exit 42", 42), ("kill $$", 143)])
def test_the_exit_status_is_passed_on(server, admin, script, status):
    assert run(server, "job", "--", "sh", "-c", script).returncode == status
    assert admin.keys() == []


def test_a_missing_command_ends_as_under_flock(server, admin):
    done = run(server, "job", "--", "no-such-program")
    assert done.returncode == 69
    assert_one_line(done.stderr, "no-such-program", "No such file")
    assert admin.keys() == []


@pytest.mark.parametrize(
    ("flags", "status"),
    [("-n", 1), ("-w 0.1", 1), ("-nE0", 0), ("--timeout 0 --conflict-exit-code 9", 9)],
)
def test_a_busy_lock_runs_nothing_and_says_nothing(server, client, flags, status):
    with client.get_lock("app:job"):
        done = run(server, "--prefix", "app:", *flags.split(), "job", "--", "echo", "ran")
    assert (done.returncode, done.stdout, done.stderr) == (status, "", "")


def test_it_waits_until_the_lock_is_free_or_a_signal_comes(start, client, admin):
    with client.get_lock("job"):
        patient, ended = (start("job", "--", "echo", "ran") for _ in range(2))
        wait_until(lambda: admin.pubsub_numsub("redisson_lock__channel:{job}")[0][1] == 2, 60)
        ended.terminate()
        assert (ended.communicate(), ended.returncode) == (("", ""), 143)
        assert patient.poll() is None
    assert (patient.communicate(), patient.returncode) == (("ran\n", ""), 0)


def test_the_lock_is_renewed_while_the_command_runs(start, admin):
    process = start("--watchdog-lease", 2, "job", "--", "sh", "-c", "echo; read x")
    process.stdout.readline()
    holder = admin.hkeys("job")
    time.sleep(2.5)
    assert admin.hkeys("job") == holder != []
    assert (process.communicate("\n"), process.returncode) == (("", ""), 0)


@pytest.mark.parametrize("name", ["TERM", "INT", "HUP", "USR1"])
def test_signals_are_passed_on(start, admin, name):
    script = f"trap 'exit 7' {name}; echo; while :; do sleep 0.05; done"
    number = signal.Signals[f"SIG{name}"]
    process = start(
        "job", "--", "sh", "-c", script, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL)
    )
    process.stdout.readline()
    process.send_signal(number)
    assert process.wait(30) == 7
    assert admin.keys() == []


def test_under_nohup_a_hang_up_ends_nothing(start):
    process = start("job", "--", "sh", "-c", "kill -HUP $$ $PPID; echo alive", before=["nohup"])
    assert (process.communicate()[0], process.returncode) == ("alive\n", 0)


@pytest.mark.parametrize("prelude", ["", "trap '' TERM;"], ids=["obedient", "stubborn"])
def test_a_lost_lock_ends_the_whole_process_group(start, admin, prelude):
    require("ps")
    process = start("--watchdog-lease", 2, "job", "--", "sh", "-c", prelude + FAMILY)
    pids = process.stdout.readline().split()
    admin.delete("job")
    assert process.wait(30) == 75
    wait_for_end(pids)
    assert_one_line(process.stderr.read(), "'job' was lost")


def test_the_command_does_not_outlive_a_killed_fastlock(start):
    require("ps")
    process = start("job", "--", "sh", "-c", "trap '' TERM;" + FAMILY)
    pids = process.stdout.readline().split()
    os.killpg(process.pid, signal.SIGKILL)
    wait_for_end(pids)


def test_a_failed_release_keeps_the_commands_status(start, server):
    process = start("job", "--", "sh", "-c", "echo; read x; exit 3")
    process.stdout.readline()
    server.stop()
    assert_one_line(process.communicate("\n")[1], "left to expire")
    assert process.returncode == 3


def test_twenty_started_together_run_the_command_once(start):
    # The minimum is far above the time that twenty interpreters take to start on a busy machine.
    processes = [start("-n", "--min-hold", 300, "tick", "--", "echo", "ran") for _ in range(20)]
    results = sorted((process.communicate()[0], process.returncode) for process in processes)
    assert results == [("", 1)] * 19 + [("ran\n", 0)]


class Terminal:
    """An interactive shell on a pseudo-terminal."""

    def __init__(self, url):
        self._fd, theirs = pty.openpty()
        self._seen = ""
        self.shell = subprocess.Popen(
            ["bash", "--norc", "--noediting", "-i"],
            env=environment(FASTLOCK_URL=url, PS1="ready> ", HISTFILE="", F=" ".join(FASTLOCK)),
            preexec_fn=lambda: self._log_in(theirs),
            pass_fds=[theirs],
        )
        os.close(theirs)
        self.expect("ready> ")

    @staticmethod
    def _log_in(fd):
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        os.login_tty(fd)

    def type(self, text):
        os.write(self._fd, text.encode())

    def expect(self, text):
        def appeared():
            if select.select([self._fd], [], [], 0)[0]:
                self._seen += os.read(self._fd, 4096).decode()
            assert text in self._seen, self._seen
            return True

        wait_until(appeared, 30, ignore=AssertionError)
        before, _, self._seen = self._seen.partition(text)
        return before

    def close(self):
        os.close(self._fd)
        with suppress(subprocess.TimeoutExpired):
            self.shell.wait(10)
        self.shell.kill()


@pytest.fixture
def terminal(server):
    require("bash")
    terminal = Terminal(server.url)
    yield terminal
    terminal.close()


# The arithmetic keeps the terminal's echo of the line from being mistaken for its output.
ASK = """job -- sh -c "echo ask-\\$((1+1)); read x; echo got-\\$x; read x; echo got-\\$x" """
AT_PROMPT_AND_IN_SCRIPT = pytest.mark.parametrize(
    "form", ["$F run {}", "bash -c '$F run {}; echo after-$((2+2))'"], ids=["prompt", "script"]
)


@AT_PROMPT_AND_IN_SCRIPT
def test_an_interactive_command_reads_the_terminal_and_can_be_suspended(terminal, admin, form):
    terminal.type(form.format(ASK) + "\n")
    terminal.expect("ask-2")
    terminal.type("one\n")
    terminal.expect("got-one")
    terminal.type("\x1a")
    terminal.expect("Stopped")
    terminal.expect("ready> ")
    terminal.type("fg\ntwo\n")
    terminal.expect("got-two")
    terminal.expect("ready> ")
    terminal.type("echo status-$?\n")
    terminal.expect("status-0")
    assert admin.keys() == []


@AT_PROMPT_AND_IN_SCRIPT
@pytest.mark.parametrize("reads", [True, False])
def test_ctrl_c_ends_the_command_and_the_script_round_it(terminal, admin, form, reads):
    command = ASK if reads else 'job -- sh -c "echo ask-\\$((1+1)); exec sleep 100"'
    terminal.type(form.format(command) + "\n")
    terminal.expect("ask-2")
    if reads:
        terminal.type("one\n")
        terminal.expect("got-one")
    terminal.type("\x03")
    assert "after-4" not in terminal.expect("ready> ")
    terminal.type("echo status-$?\n")
    terminal.expect("status-130")
    assert admin.keys() == []


def test_a_command_suspended_past_its_lease_does_not_go_on(terminal, admin):
    terminal.type(f"$F run --watchdog-lease 2 {ASK}\n")
    terminal.expect("ask-2")
    terminal.type("\x1a")
    terminal.expect("Stopped")
    wait_until(lambda: not admin.exists("job"))
    terminal.type("fg; echo status-$?\none\n")
    assert "got-one" not in terminal.expect("status-75")


def test_the_hold_is_labelled_with_the_commands_name_and_can_be_fenced(server, admin):
    script = f'echo "$FASTLOCK_TOKEN"; {" ".join(FASTLOCK)} ls --json'
    done = fastlock(
        "run", "--fenced", "job", "--", "/bin/sh", "-c", script, env={"FASTLOCK_URL": server.url}
    )
    token, listing = done.stdout.split("\n", 1)
    assert token.encode() == admin.get("redisson_lock_token:{job}")
    assert json.loads(listing)[0]["holders"][0]["label"] == "sh"


def test_permits_let_so_many_commands_run(server, client):
    semaphore, arguments = (
        client.get_semaphore("api", 2),
        ("-n", "--permits", 2, "api", "--", "true"),
    )
    with semaphore:
        assert fastlock("run", "--url", server.url, *arguments).returncode == 0
        with semaphore:
            assert fastlock("run", "--url", server.url, *arguments).returncode == 1


def test_max_hold_ends_a_command_that_hangs(server):
    limits = ("--watchdog-lease", 0.6, "--max-hold", 0.1)
    done = fastlock("run", "--url", server.url, *limits, "job", "--", "sleep", 100)
    assert done.returncode == 75
    assert_one_line(done.stderr, "lease ran out")
