"""Locks with the classic mistakes, to show that a run catches them."""

from tests.chaos.callers import Caller


class BlindRelease(Caller):
    """Releases by deleting the key, whoever has it by now."""

    fixed_share = 1
    overstay_share = 0.1

    async def enter(self, stack, hold):
        stack.push_async_callback(self.release, self.client.get_lock(hold.name), hold)

    async def release(self, lock, hold):
        try:
            await super().release(lock, hold)
        finally:
            await self.driver.call(lock.force_unlock())


class Oblivious(Caller):
    """Never notices that its lease has run out."""

    fixed_share = 1
    overstay_share = 0.1

    def remaining_s(self, hold):
        return hold.remaining or 0.01


class OneReplica(Caller):
    """Is content with one replica's acknowledgement, however many could be promoted.

    Only one team is: a master promoted in a partition has no replica, so it grants them nothing.
    """

    @staticmethod
    def client_options(team):
        return {"replicas": 1} if team == 0 else {}


BROKEN = {"blind-release": BlindRelease, "oblivious": Oblivious, "one-replica": OneReplica}
