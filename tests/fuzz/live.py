"""Fuzzes a running engine, by replacing a real server's replies.

A server that lies can break any promise about locks. It must not crash or hang the client, make it
raise anything undocumented, leak, or keep a new connection from working.
"""

import contextlib
import gc
import itertools
from random import Random

import redis

import fastlock
from fastlock.testing import RedisServer
from tests.fuzz.mutation import EDGE_NUMBERS, bulk, mutated, some_reply
from tests.support.probes import count_allocations
from tests.support.programs import in_thread
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until

_TARGETS = ("EVAL",) * 8 + ("HDEL", "PUBLISH", "SUBSCRIBE", "replication")
_CASES_PER_CLIENT = 8


def _replacement(random, proxy, name):
    """A redirection is never mutated, so that it can only lead back to the proxy."""
    chance = random.random()
    if chance < 0.1:
        place = random.choice([b" 127.0.0.1:%d" % proxy.port, b" ", b""])
        slot = random.choice(EDGE_NUMBERS[:13])
        return b"-%s %d%s\r\n" % (random.choice([b"MOVED", b"ASK"]), slot, place)
    if chance < 0.2:
        kind = random.choice([b"message", b"subscribe", b"sunsubscribe"])
        channel = b"redisson_lock__channel:{%s}" % name.encode()
        reply = b"*3\r\n" + bulk(kind) + bulk(channel) + some_reply(random)
    elif chance < 0.45:
        reply = b":%d\r\n" % random.choice(EDGE_NUMBERS)
    else:
        reply = some_reply(random)
    return mutated(random, reply) if random.random() < 0.3 else reply


def _send_offers(random, admin, name):
    """Made-up offers and prompts, to whichever client waits for the name."""
    with contextlib.suppress(redis.ConnectionError):  # The run has ended.
        for _ in range(20):
            for channel in admin.pubsub_channels(f"*{{{name}}}:*-*"):
                count = random.choice([1, 4, 4, 4, 5])
                numbers = [random.choice([1, 2, 3, *EDGE_NUMBERS]) for _ in range(count)]
                admin.publish(channel, " ".join(map(str, [random.randrange(12), *numbers])))


def _use(random, client, admin, name):
    if random.random() < 0.15:
        client.unlock_many(client.try_lock_many([f"{name}:{index}" for index in range(3)]))
        return
    shared = client.get_read_write_lock(name, fenced=True)
    lock = random.choice(
        [
            *(client.get_lock(name), client.get_lock(name, fenced=True)),
            *(client.get_fair_lock(name), shared.read, shared.write),
            client.get_multi_lock(name, f"{name}:other"),
        ]
    )
    if random.random() < 0.3:
        admin.set(name, "somebody", px=10)
        in_thread(_send_offers, Random(random.random()), admin, name)
    with lock.lock(wait=0.03) as hold, lock.lock(wait=0.03):
        hold.extend(lease=0.3)
        random.choice([lock.remaining, lock.hold_count, lock.force_unlock])()


def _case(random, client, proxy, admin, name):
    # Some of the faults pass a reply on unharmed, which lets the lies reach the later steps.
    for _ in range(random.randrange(5)):
        proxy.pass_reply("EVAL")
    lies = [
        proxy.replace_reply(_replacement(random, proxy, name), random.choice(_TARGETS))
        for _ in range(random.randint(1, 2))
    ]
    try:
        _use(random, client, admin, name)
        outcome = "no error"
    except fastlock.FastlockError as error:
        outcome = type(error).__name__
    except ValueError as error:  # What CROSSSLOT means.
        if "Cluster slot" not in str(error):
            raise
        outcome = "ValueError"
    proxy.disarm()
    return outcome if any(lie.seen.is_set() for lie in lies) else "not struck"


def cases(random):
    """Yield the outcome of one case after another."""
    names = (f"fuzz:{number}" for number in itertools.count())
    options = {"timeout": 0.15, "retry_interval": 0.005, "watchdog_lease": 0.3}
    with RedisServer() as server, server.redis() as admin, Proxy(server.port) as proxy:
        unused = fastlock.Client(proxy.url)
        for link_kind in (unused.get_lock, unused.get_fair_lock, unused.get_read_write_lock):
            link_kind("a kind's scripts are made once, and kept")
        # The first client of a process leaves one block, the list of descriptors.
        blocks = _collected_blocks() + 1
        while True:
            with fastlock.Client(proxy.url, **options) as client:
                outcomes = [
                    _case(random, client, proxy, admin, next(names))
                    for _ in range(_CASES_PER_CLIENT)
                ]
                proxy.cut()
                wait_until(lambda c=client: _works(c, next(names)), 30, what="recovery")
            del client
            wait_until(lambda: _collected_blocks() <= blocks, 30, what="memory to be freed")
            proxy.commands.clear()
            yield from outcomes


def _works(client, name):
    with contextlib.suppress(fastlock.Unavailable, fastlock.LockLost), client.get_lock(name):
        return True


def _collected_blocks():
    gc.collect()
    return count_allocations()
