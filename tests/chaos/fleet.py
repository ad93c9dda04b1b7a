"""The worker processes of a run."""

import itertools
import json
import subprocess
import sys
from pathlib import Path

from tests.chaos.callers import DRIVERS

ROOT = Path(__file__).parents[2]
WORKERS_PER_DRIVER = 2


class Fleet:
    def __init__(self, directory, **plan):
        self.directory = directory
        self._plan = plan
        self._numbers = itertools.count()
        self.workers = {}

    def __enter__(self):
        for driver in [*DRIVERS] * WORKERS_PER_DRIVER:
            self._start(driver)
        return self

    def __exit__(self, *exc_info):
        for name in list(self.workers):
            self._kill(name)

    def kill_and_replace(self, name):
        self._kill(name)
        self._start(name.partition("-")[0])

    def stop_callers(self):
        for worker in self.workers.values():
            if worker.poll() is None:
                worker.stdin.write(b"\n")

    def finish(self):
        """Let every worker exit, and return what went wrong in any, the killed ones included."""
        for worker in self.workers.values():
            worker.stdin.close()
        for name, worker in self.workers.items():
            try:
                worker.wait(30)
            except subprocess.TimeoutExpired:
                self._complain(name, "it did not exit")
            if worker.returncode:
                self._complain(name, f"it exited with status {worker.returncode}")
        logs = {path.stem: path.read_text() for path in self.directory.glob("*.log")}
        return [f"{name}: {text}" for name, text in logs.items() if text]

    def _complain(self, name, text):
        with (self.directory / f"{name}.log").open("a") as log:
            print(text, file=log)

    def _start(self, driver):
        name = f"{driver}-{next(self._numbers)}"
        journal = str(self.directory / f"{name}.journal")
        plan = {**self._plan, "name": name, "driver": driver, "journal": journal}
        with (self.directory / f"{name}.log").open("ab") as log:
            # In a group of its own, a stopped worker is hung up on if the run itself is killed.
            self.workers[name] = subprocess.Popen(
                [sys.executable, "-m", "tests.chaos.worker", json.dumps(plan)],
                cwd=ROOT,
                stdin=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                process_group=0,
            )

    def _kill(self, name):
        with self.workers.pop(name) as worker:
            if worker.poll():
                self._complain(name, f"it had died with status {worker.returncode}")
            worker.kill()
