"""Conditions that many tests wait for."""

from tests.support.waiting import wait_until


def figure(client, name):
    return client.metrics().as_dict()[name]


def wait_for_waiters(client, count=1):
    wait_until(lambda: figure(client, "lock_wait_queue_size") >= count, what=f"{count} waiters")


def wait_for_renewals(client, more):
    """Time passing, as the watchdog sees it."""
    goal = figure(client, "renewals") + more
    wait_until(lambda: figure(client, "renewals") >= goal, 60, what=f"{more} renewals")
