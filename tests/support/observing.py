"""Conditions that many tests wait for, and a way to run a program of their own."""

import os
import subprocess
import sys
import textwrap

from tests.support.waiting import wait_until


def figure(client, name):
    return client.metrics().as_dict()[name]


def wait_for_waiters(client, count=1):
    wait_until(lambda: figure(client, "lock_wait_queue_size") >= count, what=f"{count} waiters")


def wait_for_renewals(client, more):
    """Time passing, as the watchdog sees it."""
    goal = figure(client, "renewals") + more
    wait_until(lambda: figure(client, "renewals") >= goal, 60, what=f"{more} renewals")


def start_program(source, url, *arguments):
    return subprocess.Popen(
        [sys.executable, "-X", "faulthandler", "-c", textwrap.dedent(source), *arguments],
        env={**os.environ, "FASTLOCK_URL": url},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish_program(process):
    """Its output, once it has ended well."""
    try:
        output, errors = process.communicate(timeout=90)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    assert "Traceback" not in errors, errors
    return output.strip()


def run_program(source, url, *arguments):
    return finish_program(start_program(source, url, *arguments))
