import hiredis
import pytest
from hypothesis import given
from hypothesis import strategies as st
from redis.crc import key_slot

from tests.support.probes import parse_reply, slot_of_key

lines = st.text("abcXYZ 019-:$*", max_size=20).map(str.encode)
scalars = st.one_of(
    st.integers(-(2**63), 2**63 - 1).map(lambda number: b":%d\r\n" % number),
    lines.map(lambda line: b"+%s\r\n" % line),
    lines.map(lambda line: b"-%s\r\n" % line),
    st.binary(max_size=30).map(lambda data: b"$%d\r\n%s\r\n" % (len(data), data)),
    st.sampled_from([b"$-1\r\n", b"*-1\r\n", b"$2\r\n\r\n\r\n"]),
)
arrays = st.lists(scalars, max_size=6).map(lambda items: b"*%d\r\n" % len(items) + b"".join(items))


def comparable(reply):
    if isinstance(reply, list):
        return [comparable(member) for member in reply]
    if isinstance(reply, Exception):
        text = reply.args[0]
        return "error", text.encode() if isinstance(text, str) else text
    return reply


@given(st.lists(scalars | arrays, min_size=1, max_size=4))
def test_it_agrees_with_hiredis_at_every_byte(replies):
    reference, pending, count = hiredis.Reader(notEnoughData=...), b"", 0
    for byte in b"".join(replies):
        reference.feed(bytes([byte]))
        pending += bytes([byte])
        expected, read = reference.gets(), parse_reply(pending)
        assert (read is None) == (expected is ...)
        if read:
            assert (read[0], comparable(read[1])) == (len(pending), comparable(expected))
            pending, count = b"", count + 1
    assert count == len(replies)


@given(scalars | arrays, st.binary(max_size=10))
def test_it_stops_at_the_end_of_a_reply(reply, following):
    assert parse_reply(reply + following)[0] == len(reply)


@pytest.mark.parametrize(
    "data",
    [
        b"HTTP/1.1 400",
        b":\r\n",
        b":-\r\n",
        b":1x\r\n",
        b":9223372036854775808\r\n",
        b":99999999999999999999\r\n",
        b"+a\rb",
        b"$-2\r\n",
        b"$1\r\nabcd",
        b"$6000000\r\n",
        b"*2000\r\n",
        b"*1\r\n*0\r\n",
        b"%1\r\n",
        pytest.param(b"+" + b"a" * (5 << 20), id="endless"),
    ],
)
def test_it_refuses_what_no_reply_of_ours_can_be(data):
    with pytest.raises(ValueError, match="malformed"):
        parse_reply(data)


@given(st.text("ab{}é", max_size=8).map(str.encode) | st.binary())
def test_slots_agree_with_redis_py(key):
    assert slot_of_key(key) == key_slot(key)
