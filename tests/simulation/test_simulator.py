"""Runs the scripted tests and a few seeds, each in a Python that has the virtual clock."""

import re
import subprocess
import sys

import pytest

from tests.simulation.launch import run_simulated

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the clock is preloaded into glibc")

SCRIPTED = "tests/simulation/scripted"
SEEDS_PER_TEST = 15


@pytest.fixture(autouse=True)
def needs_redis(admin):
    if "valkey_version" in admin.info("server"):
        pytest.skip("Valkey's expiries do not follow the virtual clock")


def output_of(*arguments, status=0):
    done = run_simulated(*arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode != status:
        pytest.fail(f"it ended with {done.returncode}:\n{done.stdout}", pytrace=False)
    return done.stdout


def run_scripted(path, status=0):
    plugins = ["-p", "tests.simulation.scripted.fixtures", "-p", "no:cacheprovider"]
    return output_of("-m", "pytest", "-q", "--tb=short", *plugins, path, status=status)


def run_seeds(first, count, *options):
    return output_of("-m", "tests.simulation.runs", "--seed", first, "--count", count, *options)


@pytest.mark.parametrize("subject", ["offers", "repeats", "sharing", "waiting"])
def test_scripted(subject):
    assert re.search(r"^\d+ passed in", run_scripted(f"{SCRIPTED}/{subject}.py"), re.MULTILINE)


def test_a_failing_scripted_test_shows_the_end_of_its_trace(tmp_path):
    (path := tmp_path / "failing.py").write_text(
        "def test(world, ours):\n    assert not world.call(ours, ours.client.get_lock('job').lock)"
    )
    assert "runs acquire(job p0#1 30000)" in run_scripted(path, status=1)


@pytest.mark.parametrize("first", [0, SEEDS_PER_TEST])
def test_random_runs_break_no_promise(first):
    summary = run_seeds(first, SEEDS_PER_TEST).replace(",", "")
    holds, faults = re.search(r"(\d+) holds (\d+) faults 0 failed", summary).groups()
    assert int(holds) > 10 * SEEDS_PER_TEST
    assert int(faults) > SEEDS_PER_TEST


def test_a_seed_replays_exactly_whatever_ran_before_it():
    def digests(first, count):
        return re.findall(r"^\d+ (\w{40})$", run_seeds(first, count, "--digest"), re.MULTILINE)

    earlier = digests(100, 12)
    assert len(set(earlier)) == 12
    assert digests(104, 8) == earlier[4:]


def test_a_failure_prints_its_seed_and_a_short_trace():
    source = """if True:
        import runpy
        from tests.simulation import scenario
        scenario.RATES = [2]  # The servers' clocks are far faster than fastlock allows for.
        runpy.run_module("tests.simulation.runs", run_name="__main__")
        """
    output = output_of("-c", source, "--seed", 7, "--lines", 5, status=1)
    *trace, verdict = output.splitlines()
    assert re.fullmatch(r"Seed 7 \(.+\) failed: .+ is trusted for .+", verdict)
    assert 0 < len(trace) <= 5
    assert all(re.match(r" *\d+\.\d{3} \w", line) for line in trace)
