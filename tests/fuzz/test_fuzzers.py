"""A taste of each fuzzer, which checks every case itself. ci/sanitize runs them for longer."""

from contextlib import closing
from itertools import islice
from random import Random

from tests.fuzz import live, reader


def test_reader_survives_mutated_replies():
    outcomes = set(islice(reader.cases(Random(0)), 20_000))
    assert outcomes >= {"accepted", "incomplete", "malformed"}


def test_engine_survives_a_lying_server():
    with closing(live.cases(Random(0))) as cases:
        outcomes = set(islice(cases, 48))
    assert outcomes - {"not struck", "no error"}
