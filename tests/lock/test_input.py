import math
from datetime import timedelta
from decimal import Decimal

import pytest

import fastlock


@pytest.fixture
def offline():
    """Bad input is refused before anything is sent, so it needs no server."""
    return fastlock.Client("unix:///nonexistent/redis.sock")


@pytest.mark.parametrize(
    ("name", "error", "advice"),
    [
        ("", ValueError, "must not be empty"),
        ("x" * 4097, ValueError, "4096 bytes"),
        ("锁" * 1366, ValueError, "4096 bytes"),
        (b"order", TypeError, "must be a str"),
        (1001, TypeError, "must be a str"),
        ("\ud800", ValueError, "surrogates"),
    ],
    ids=lambda value: ascii(value)[:12],
)
def test_a_bad_name_is_refused(offline, name, error, advice):
    with pytest.raises(error, match=advice):
        offline.get_lock(name)
    with pytest.raises(error, match=advice):
        offline.try_lock_many(["good", name])


@pytest.mark.parametrize(
    ("options", "error", "advice"),
    [
        ({"lease": -1}, ValueError, "leave lease out"),
        ({"lease": 0}, ValueError, "leave lease out"),
        ({"lease": math.inf}, ValueError, "leave lease out"),
        ({"lease": 10**400}, ValueError, "at most 366 days"),
        ({"wait": -1}, ValueError, "wait=math.inf"),
        ({"wait": timedelta(seconds=-1)}, ValueError, "at least 0"),
        ({"wait": math.nan}, ValueError, "NaN"),
        ({"wait": 1e18}, ValueError, "at most 366 days"),
        ({"wait": "3s"}, TypeError, "number of seconds"),
        ({"wait": True}, TypeError, "number of seconds"),
        ({"max_hold": -5}, ValueError, "max_hold must be at least"),
        ({"on_lost": "log"}, TypeError, "function"),
        ({"interrupt": True}, TypeError, "Interrupt"),
    ],
)
def test_a_bad_argument_says_what_to_write(offline, options, error, advice):
    with pytest.raises(error, match=advice):
        offline.get_lock("name").lock(**options)


def test_durations_are_keyword_only(offline):
    with pytest.raises(TypeError):
        offline.get_lock("name").try_lock(3, 10)


@pytest.mark.parametrize(
    "options",
    [
        {"watchdog_lease": 0},
        {"timeout": -1},
        {"retry_interval": math.nan},
        {"replicas": "all"},
        {"replicas": True},
        {"prefix": b"app:"},
        {"metric_groups": "order"},
    ],
)
def test_a_bad_client_option_is_named(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        fastlock.Client(**options)


@pytest.mark.parametrize("lease", [7.5, timedelta(seconds=7.5), Decimal("7.5")])
def test_durations_mean_what_they_say(client, admin, lease):
    client.get_lock("name").lock(wait=math.inf, lease=lease)
    assert 5000 < admin.pttl("name") <= 7500


@pytest.mark.parametrize(
    "name",
    ["two words", "a\r\nb", "a{b", "{}", "a}b", "nul\0", "订单🔒", "']] return 1 --", "x" * 4096],
    ids=lambda name: ascii(name)[:12],
)
def test_any_name_is_its_own_key(client, rival, admin, name):
    with client.get_lock(name) as hold:
        assert admin.keys() == [name.encode()]
        assert rival.get_lock(name).try_lock() is None
        assert repr(hold).isprintable()
    assert admin.keys() == []
