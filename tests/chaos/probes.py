"""Callers that keep to names of their own, each to give one judgement something to judge."""

from collections import deque

import fastlock
from tests.chaos.callers import FIXED_LEASE_S, LOOK_INTERVAL_S, PRIVATE, PRIVATE_KINDS, Caller
from tests.chaos.history import LEDGER, LEDGER_LINES, LEDGER_TOTAL, now_ns


class LongHolder(Caller):
    """Nearly always holds a lock that depends on renewal, so that every fault meets one."""

    private_share = 0
    fixed_share = 0

    async def visit(self):
        kind = self.random.choice(PRIVATE_KINDS)
        await self.begin_visit(PRIVATE, *self.private_lock(kind, f"private:{self.identity}:{kind}"))

    async def work(self, look, lease):
        until_ns = now_ns() + self.random.uniform(1, 4) * self.plan["lease_s"] * 1e9
        while look() and now_ns() < until_ns and not self.stop.is_set():
            await self.driver.sleep(LOOK_INTERVAL_S)


class ReleaseProbe(Caller):
    """Releases one new name after another, and has another client take each half a lease later.

    That is time enough to notice a new master, and too little for a key that was left to expire.
    """

    private_share = 0

    def __init__(self, other_client, *arguments):
        super().__init__(*arguments)
        self.other_client = other_client
        self.released = deque()

    async def visit(self):
        name = f"private:{self.identity}:{next(self.numbers)}"
        with self.recording_errors("probe"):
            if await self.try_and_release(self.client, name, self.random.uniform(0.1, 0.4)):
                self.released.append((now_ns() + self.plan["lease_s"] * 1e9 / 2, name))
        while self.released and self.released[0][0] < now_ns() and not self.stop.is_set():
            with self.recording_errors("probe"):
                await self.try_and_release(self.other_client, self.released.popleft()[1], 0)

    async def try_and_release(self, client, name, work_s):
        with self.recording_attempt(name, by_another_client=client is not self.client) as answer:
            hold = answer(await self.driver.call(client.get_lock(name).try_lock()))
        if hold is not None:
            await self.driver.sleep(work_s)
            await self.driver.call(hold.unlock())
        return hold is not None


class Bookkeeper(Caller):
    """Reads a total and writes the next, and never looks at whether it still has the lock."""

    private_share = 0

    async def visit(self):
        with self.recording_errors("ledger"):
            lock = self.client.get_lock(LEDGER)
            hold = await self.driver.call(lock.lock(wait=1, lease=self.choose_lease()))
            try:
                await self.book(hold)
            finally:
                await self.driver.call(hold.unlock())

    async def book(self, hold):
        total = 1 + int(await self.driver.call(hold.execute("GET", LEDGER_TOTAL)) or 0)
        await self.driver.sleep(
            self.random.choice([0, 0.005, 0.02, 0.02, 0.02, 1.1 * FIXED_LEASE_S])
        )
        identity, sent_ns = f"{self.identity}/{next(self.numbers)}", now_ns()
        commands = ("RPUSH", LEDGER_LINES, f"{total} {identity}"), ("SET", LEDGER_TOTAL, total)
        self.journal.write("booking", identity, "unknown", sent_ns)
        try:
            await self.driver.call(hold.commit(*commands))
        except fastlock.OutcomeUnknown:
            raise
        except fastlock.FastlockError:
            self.journal.write("booking", identity, "refused", sent_ns)
            raise
        self.journal.write("booking", identity, "written", sent_ns)
