"""Callers that use only private names, each to give one judgement something to judge."""

from collections import deque

from tests.chaos.callers import LOOK_INTERVAL_S, PRIVATE, PRIVATE_KINDS, Caller
from tests.chaos.history import now_ns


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
