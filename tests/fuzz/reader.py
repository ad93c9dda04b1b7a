"""Fuzzes the reply reader. Whatever it accepts, hiredis must read the same way."""

import hiredis

from tests.fuzz.mutation import mutated, some_reply
from tests.support.probes import parse_reply


def _comparable(value):
    """Errors by type alone, since hiredis decodes their text."""
    if isinstance(value, list):
        return [_comparable(member) for member in value]
    return Exception if isinstance(value, Exception) else value


def _check(random, data):
    try:
        result = parse_reply(data)
    except ValueError:
        return "malformed"
    if result is None:
        return "incomplete"
    used, value = result
    assert 0 < used <= len(data)
    assert parse_reply(data[: random.randrange(used)]) is None
    assert repr(parse_reply(data[:used])) == repr(result)
    reference = hiredis.Reader()
    reference.feed(data[:used])
    try:
        expected = reference.gets()
    except hiredis.ProtocolError as error:
        # hiredis alone refuses a bare LF in a status or error line.
        assert "Bad simple string" in str(error)
        return "accepted, though not by hiredis"
    assert _comparable(value) == _comparable(expected)
    assert not reference.has_data()
    return "accepted"


def cases(random):
    """Yield the outcome of one case after another."""
    while True:
        data = mutated(random, some_reply(random))
        try:
            outcome = _check(random, data)
        except Exception as error:
            error.add_note(f"the input was {data!r}")
            raise
        yield outcome
