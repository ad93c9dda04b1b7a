"""When `replicas="auto"` may stop waiting for a replica's acknowledgement.

A master whose replica has just been promoted reports no replicas, exactly like one whose replica
has died. So the requirement outlives the replica until something else tells the two apart.
"""

from fastlock._core import monotonic_ns


class ReplicaRequirement:
    """The state of one server."""

    def __init__(self, patience_ns: int) -> None:
        self.stands = False
        self._patience_ns = patience_ns
        self._alone_since_ns: int | None = None

    def observe(self, online_replicas: int) -> None:
        if online_replicas:
            self.stands = True
            self._alone_since_ns = None
        elif self.stands and self._alone_since_ns is None:
            self._alone_since_ns = monotonic_ns()

    def has_run_out(self) -> bool:
        """With nobody to ask, time decides: by now a promoted replica would have the address."""
        since_ns = self._alone_since_ns
        return since_ns is not None and monotonic_ns() - since_ns >= self._patience_ns

    def lift(self) -> None:
        self.stands = False
        self._alone_since_ns = None
