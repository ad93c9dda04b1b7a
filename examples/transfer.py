"""Transfers between accounts, in both directions at once, with no deadlock and no overdraft.

python examples/transfer.py
"""

import os
from concurrent.futures import ThreadPoolExecutor

from redis import Redis

import fastlock

URL = os.environ.get("FASTLOCK_URL", "redis://localhost:6379/0")
BALANCES = "example:balances"

locks = fastlock.Client(URL)
store = Redis.from_url(URL)


def transfer(payer: str, payee: str, cents: int) -> bool:
    """False if the payer has too little."""
    if payer == payee or cents <= 0:
        raise ValueError("a transfer needs two accounts and a positive amount")
    # Both or neither, so the order of the names does not matter.
    with locks.get_multi_lock(f"account:{payer}", f"account:{payee}").lock(wait=30) as hold:
        has, gets = map(int, hold.execute("HMGET", BALANCES, payer, payee))
        if has < cents:
            return False
        hold.commit(("HSET", BALANCES, payer, has - cents, payee, gets + cents))
    return True


if __name__ == "__main__":
    store.hset(BALANCES, mapping={"a": 1000, "b": 1000})
    with ThreadPoolExecutor(8) as pool:
        made = sum(pool.map(transfer, "ab" * 100, "ba" * 100, [7, 3] * 100))
    a, b = (int(balance or 0) for balance in store.hmget(BALANCES, "a", "b"))
    print(f"{made} transfers: a has {a}, b has {b}")
