"""The multi-locks of this process that wait for the same members go in order of arrival.

Left to themselves, each keeps its first members while it waits for the next. The members that sort
first are then kept for longest, and most callers end up queued for those. A call that stands behind
an earlier one holds nothing.

The order is only for fairness: it decides nothing about who holds a lock, and every place in it
lapses. So this uses no mutex, and a place that is left behind by a fork harms nobody.
"""

from collections.abc import Collection, Hashable

from fastlock._base.types import MS, NEVER_NS
from fastlock._core import NamedTarget, Pause, Promise, monotonic_ns
from fastlock._kinds.plans import Plan

LONGEST_DELAY_NS = 1000 * MS  # Behind earlier calls.
HEAD_START_NS = 200 * MS  # For which later calls stay behind one that is asking for its members.

_latest: dict[Hashable, "Place"] = {}  # By member.


class Place:
    __slots__ = ("_began_ns", "_earlier", "_lapses_ns", "_later", "_members")

    def __init__(self, members: Collection[Hashable], deadline_ns: int) -> None:
        now_ns = self._began_ns = monotonic_ns()
        self._lapses_ns = now_ns + min(LONGEST_DELAY_NS, (deadline_ns - now_ns) // 2)
        self._members = members
        self._later: list[Promise] = []
        # Threads can register side by side. By their times, no two are each behind the other.
        found = dict.fromkeys(filter(None, map(_latest.get, members)))
        self._earlier = [place for place in found if place._began_ns < now_ns < place._lapses_ns]
        _latest.update(dict.fromkeys(members, self))

    @property
    def is_first(self) -> bool:
        return not self._earlier

    def await_turn(self, busy: NamedTarget) -> Plan[None]:
        counted = Pause(busy.client, NEVER_NS, busy)  # Among the waiters for that member.
        while self._earlier and not counted.finished:  # As it is once the client is closed.
            place = self._earlier.pop()
            place._later.append(left := Promise())
            while (now_ns := monotonic_ns()) < (until_ns := min(place._lapses_ns, self._lapses_ns)):
                # Its place lapses sooner once its own turn has come, so look again.
                timer = Pause(busy.client, min(until_ns, now_ns + HEAD_START_NS))
                yield [left, timer, counted]
                timer.abandon()
                if counted.finished:
                    break
        counted.abandon()
        self.take_turn()

    def take_turn(self) -> None:
        self._earlier.clear()
        self._lapses_ns = monotonic_ns() + HEAD_START_NS

    def leave(self) -> None:
        self._earlier.clear()
        self._lapses_ns = 0  # First, so that a call that is not in `_later` yet sees this.
        for member in self._members:
            if _latest.get(member) is self:
                _latest.pop(member, None)
        for left in self._later:
            left.fulfil()
