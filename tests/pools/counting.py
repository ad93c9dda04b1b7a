"""A counter that only the lock protects, as a module that real worker pools import."""

import os
import time

import redis

import fastlock

client = fastlock.Client()
lock = client.get_lock("counter:lock")
store = redis.Redis.from_url(os.environ["FASTLOCK_URL"])
lock.is_locked()  # So that a pool which forks after importing inherits a running engine.


def increment(times=1):
    for _ in range(times):
        with lock:
            count = int(store.get("counter") or 0)
            time.sleep(0.0005)
            store.set("counter", count + 1)
            store.sadd("workers", os.getpid())


def application(environ, start_response):
    increment(10)
    start_response("200 OK", [("Content-Length", "0")])
    return []
