from fastlock._core.engine.types cimport (
    ASLEEP, BACKING_OFF, IN_FLIGHT, PARKED, REPLICATING, STAGED, UNSENT,
)

# A request that is not in flight is retired as it is answered, unless it is a release, which goes
# on for as long as its key could last. IN_FLIGHT includes the wait for WAIT. Whatever ends a flight
# or the wait for replicas leads through BACKING_OFF, so a broken connection or a redirection sends
# even a REPLICATING release again. A PARKED request goes straight to UNSENT if it becomes first
# while no local holder is valid, and for a last attempt at its deadline.
for state, successors in {
    STAGED: (PARKED, ASLEEP, UNSENT, RETIRED),
    PARKED: (ASLEEP, UNSENT, RETIRED),
    ASLEEP: (ASLEEP, UNSENT, BACKING_OFF, RETIRED),
    UNSENT: (UNSENT, IN_FLIGHT, BACKING_OFF, RETIRED),
    IN_FLIGHT: (BACKING_OFF,),
    BACKING_OFF: (BACKING_OFF, ASLEEP, UNSENT, IN_FLIGHT, REPLICATING, RETIRED),
    REPLICATING: (BACKING_OFF, RETIRED),
}.items():
    next_states[state] = sum([1 << successor for successor in successors])
