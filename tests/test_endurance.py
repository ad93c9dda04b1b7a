"""Nothing grows with the number of names that a client has held."""

import gc
import itertools
import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import redis

import fastlock
from tests.support.probes import count_allocations
from tests.support.waiting import wait_until

STAGES = 5
BATCHES_PER_STAGE = 100
BATCH = 2000
CONTENDED_PER_STAGE = 100
# Far below one block per contended name, the rarest thing that the stages do.
PYTHON_SLACK_BLOCKS = 200


class Workload:
    def __init__(self, client, rival, admin, pool):
        self.client, self.rival, self.admin, self.pool = client, rival, admin, pool
        self.names = (f"name:{number}" for number in itertools.count())
        self.holds = 0

    def stage(self):
        for batch in range(BATCHES_PER_STAGE):
            names = list(itertools.islice(self.names, BATCH))
            left_to_run_out = batch % 20 == 0
            holds = self.client.try_lock_many(names, lease=1 if left_to_run_out else None)
            self.holds += sum(hold is not None for hold in holds)
            if not left_to_run_out:
                self.client.unlock_many(holds)
        for number in range(CONTENDED_PER_STAGE):
            self.contend(next(self.names), ["get_lock", "get_fair_lock"][number % 2])

    def contend(self, name, kind):
        def wait_for_it():
            with getattr(self.client, kind)(name).lock(wait=60):
                pass

        with getattr(self.rival, kind)(name):
            waiter = self.pool.submit(wait_for_it)
            wait_until(lambda: self.admin.pubsub_channels(f"*{{{name}}}*"), 60)
        waiter.result()

    def measure(self):
        wait_until(lambda: not self.admin.dbsize() and not self.admin.pubsub_channels(), 60)
        time.sleep(0.3)  # A contended name is remembered for 0.1 s.
        gc.collect()
        return {
            "core blocks": count_allocations(),
            "Python blocks": sys.getallocatedblocks(),
            "descriptors": len(os.listdir("/dev/fd")),
            "threads": len(os.listdir("/proc/self/task"))
            if sys.platform == "linux"
            else threading.active_count(),
            "connections": len(self.admin.client_list()),
        }


def main(url):
    with (
        fastlock.Client(url, timeout=60) as client,
        fastlock.Client(url, timeout=60) as rival,
        ThreadPoolExecutor(1) as pool,
    ):
        workload = Workload(client, rival, redis.Redis.from_url(url), pool)
        for _ in range(STAGES):
            workload.stage()
            print(json.dumps({"holds": workload.holds, **workload.measure()}))


@pytest.mark.timeout(600)
def test_resources_stay_flat_over_a_million_names(server):
    """In a process of its own, where no other test's leftovers come and go.

    Each measurement first waits for every key and subscription to be gone.
    """
    output = subprocess.check_output(
        [sys.executable, "-m", "tests.test_endurance", server.url], cwd=Path(__file__).parents[1]
    )
    print(output.decode())
    first, *_, last = map(json.loads, output.splitlines())
    assert last["holds"] == 1_000_000
    assert last["Python blocks"] <= first["Python blocks"] + PYTHON_SLACK_BLOCKS
    for resource in ("core blocks", "descriptors", "threads", "connections"):
        assert last[resource] <= first[resource], resource


if __name__ == "__main__":
    main(sys.argv[1])
