"""What a forked child pays to take and release its first lock, beside redis-py's.

Usage: python -m bench.forking [--forks N] [SETTING ...]
"""

import argparse
import multiprocessing
import os
import struct
import time
import traceback
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from statistics import median

from bench.libraries import LEASE_S, LIBRARIES, GetLock
from bench.settings import SETTINGS, Setting

CONTENDERS = ("fastlock", "redis-py")
WARM_UP_FORKS = 2  # The first leaves the scripts on the server.
DURATION = struct.Struct("d")


def first_pair_s(get_lock: GetLock) -> float:
    """Timed in a new child, so without the fork itself."""
    reading_fd, writing_fd = os.pipe()
    if not (pid := os.fork()):
        try:
            began_s = time.perf_counter()
            with get_lock("job"):
                pass
            os.write(writing_fd, DURATION.pack(time.perf_counter() - began_s))
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)
    os.close(writing_fd)
    os.waitpid(pid, 0)
    with open(reading_fd, "rb") as pipe:
        return float(DURATION.unpack(pipe.read())[0])


def first_pairs_s(setting: Setting, is_used: bool, forks: int) -> dict[str, float]:
    """Each contender's median. `is_used` is whether the parent has locked with its client."""
    durations_s = defaultdict(list)
    with ExitStack() as stack:
        clients = {
            name: stack.enter_context(LIBRARIES[name].connect(setting, LEASE_S))
            for name in CONTENDERS
        }
        for get_lock in clients.values() if is_used else ():
            with get_lock("job"):
                pass
        for name in CONTENDERS * (WARM_UP_FORKS + forks):
            durations_s[name].append(first_pair_s(clients[name]))
    return {name: median(its[WARM_UP_FORKS:]) for name, its in durations_s.items()}


def report(setting_name: str, forks: int) -> None:
    with SETTINGS[setting_name]() as setting:
        for parent, is_used in [("unused", False), ("used", True)]:
            # A new parent each time, since both libraries keep some of their work for the process.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                medians_s = process.submit(first_pairs_s, setting, is_used, forks).result()
            ours_s, theirs_s = medians_s.values()
            print(
                f"{setting_name:12} {parent:6}  fastlock {ours_s * 1e3:6.2f} ms  "
                f"redis-py {theirs_s * 1e3:6.2f} ms  {ours_s / theirs_s:5.2f}x"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--forks", type=int, default=20)
    default = ["loopback", "delayed", "tls", "delayed_tls"]
    parser.add_argument("settings", nargs="*", default=default, metavar="SETTING")
    options = parser.parse_args()
    for setting_name in options.settings:
        report(setting_name, options.forks)
