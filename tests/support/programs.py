"""Other threads and processes, for tests that need somebody to wait, fork, exit or die."""

import os
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import Future
from contextlib import contextmanager


def in_thread(function, *args, **kwargs):
    """Call it on a new thread, and so as a new owner. Returns a Future."""
    future = Future()

    def call():
        try:
            future.set_result(function(*args, **kwargs))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return future


@contextmanager
def program(source, *arguments, url=None, cwd=None):
    """A Python process that is killed as the block ends. `url` becomes its FASTLOCK_URL, and it
    imports from `cwd` first."""
    command = [sys.executable, "-u", "-Xfaulthandler", "-c", textwrap.dedent(source)]
    environment = {**os.environ, "FASTLOCK_URL": url} if url else None
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        [*command, *map(str, arguments)], env=environment, cwd=cwd, text=True, **pipes
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def finish(process):
    """Its output and its errors, once it has ended well."""
    output, errors = process.communicate(timeout=90)
    assert process.returncode == 0, errors[-4000:]
    assert "Traceback" not in errors, errors[-4000:]
    return output, errors


def run_program(source, url):
    """Its output. It may log warnings."""
    with program(source, url=url) as process:
        return finish(process)[0].strip()


def output_of(source, *arguments):
    """The words printed by a program, which must write nothing to stderr."""
    with program(source, *arguments) as process:
        output, errors = finish(process)
    assert errors == ""
    return output.split()
