import argparse
import contextlib
import faulthandler
import logging
import random
import time
from collections import Counter

from tests.fuzz import live, reader

parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description="Fuzz reply handling.")
parser.add_argument("--seconds", type=float, default=30, help="for each fuzzer")
parser.add_argument("--seed", type=int, default=1)
options = parser.parse_args()

logging.basicConfig(level=logging.ERROR)
for fuzzer in (reader, live):
    faulthandler.dump_traceback_later(options.seconds + 120, exit=True)  # A hang is a finding.
    outcomes = Counter()
    deadline = time.monotonic() + options.seconds
    with contextlib.closing(fuzzer.cases(random.Random(options.seed))) as cases:
        while time.monotonic() < deadline:
            outcomes[next(cases)] += 1
    print(f"{fuzzer.__name__}, seed {options.seed}: {outcomes.total():,} cases", dict(outcomes))
