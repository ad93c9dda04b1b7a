"""A flash sale that never oversells, and never keeps a buyer waiting.

    uvicorn examples.flash_sale:app --workers 4
    curl -X PUT 'localhost:8000/items/phone?stock=100'
    curl -X POST localhost:8000/items/phone/orders

The stock is split into segments with a lock each, so that many buyers are served at once. A bare
counter would need no lock, only DECR: the read and write here stand for a longer transaction.
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, HTTPException
from pydantic import NonNegativeInt
from redis.asyncio import Redis

import fastlock

URL = os.environ.get("FASTLOCK_URL", "redis://localhost:6379/0")
SEGMENTS = 8

locks = fastlock.asyncio.Client(URL, timeout=1, metric_groups=["seckill"])
store = Redis.from_url(URL)


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    async with locks, store:
        yield


app = FastAPI(lifespan=lifespan)


def try_later(status: int) -> HTTPException:
    return HTTPException(status, "Very busy. Please try again.", {"Retry-After": "1"})


def segment_keys(item: str) -> list[str]:
    """The braces keep them in their locks' slot, should the server be a Cluster."""
    return [f"stock:{{{item}}}:{segment}" for segment in range(SEGMENTS)]


@app.put("/items/{item}", status_code=204)
async def open_sale(item: str, stock: NonNegativeInt) -> None:
    shares = [(stock + segment) // SEGMENTS for segment in range(SEGMENTS)]
    await store.mset(dict(zip(segment_keys(item), shares, strict=True)))


@app.post("/items/{item}/orders", status_code=201)
async def buy(item: str) -> dict[str, int]:
    keys = segment_keys(item)
    # An unlocked look: it only spares the locks once the item is gone.
    if not any(int(left or 0) for left in await store.mget(keys)):
        raise HTTPException(410, "Sold out.")

    try:
        hold = await locks.get_striped_lock(f"seckill:{{{item}}}", SEGMENTS).try_lock_any()
        if hold is None or (segment := hold.stripe) is None:
            raise try_later(429)
        async with hold:
            # The server runs these only while the lock is ours, however long this worker stalls.
            left = int(await hold.execute("GET", keys[segment]))
            if left == 0:
                raise try_later(429)  # Other segments still have some.
            await hold.commit(("SET", keys[segment], left - 1))
    except fastlock.OutcomeUnknown:
        raise HTTPException(504, "The order may have been placed. Please check.") from None
    except (fastlock.Unavailable, fastlock.LockLost):  # Nothing was written.
        raise try_later(503) from None
    return {"segment": segment, "serial": left}
