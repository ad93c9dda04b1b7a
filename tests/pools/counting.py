"""A counter that only the lock protects, as a module that real worker pools import."""

import os
import time

import redis

import fastlock

client = fastlock.Client()
lock = client.get_lock("counter:lock")
shared_lock = client.get_lock("export:shared")
store = redis.Redis.from_url(os.environ["FASTLOCK_URL"])
lock.is_locked()  # So that a pool which forks after importing inherits a running engine.


def increment(times=1):
    for _ in range(times):
        with lock:
            count = int(store.get("counter") or 0)
            time.sleep(0.0005)
            store.set("counter", count + 1)
            store.sadd("workers", os.getpid())


def try_leases():
    """Each leaves its lease behind, so only the first request may win it."""
    won = {"new lock": bool(client.get_lock("export:new").try_lock(lease=600))}
    with fastlock.scope():
        won["shared lock"] = bool(shared_lock.try_lock(lease=600))
    store.rpush("winners", *filter(won.get, won), "request")


def application(environ, start_response):
    if environ["PATH_INFO"] == "/leases":
        try_leases()
    else:
        increment(10)
    start_response("200 OK", [("Content-Length", "0")])
    return []
