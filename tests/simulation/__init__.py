"""Runs real engines and the real Lua under one virtual clock.

Each seed chooses a deployment, up to four processes of asyncio callers, the kinds that they use,
and the faults. Callers use every verb, and are cancelled, interrupted, abandoned or collected at
any step.

The faults are:

- Messages: Late, lost, repeated or cut off; no new connection for a while.
- Processes: Frozen, keeping the GIL, crashed, closed.
- Servers: Stalls, a clock that drifts by 1%, flushed scripts, refused writes, deleted keys.
- The replica: Lags, goes, or is promoted while clients may still reach the old master.

After every step it checks that whatever an engine trusts is on the master for at least as long, and
the engine's own invariants. It also checks tokens, reports of loss, false answers of busy, waiters
that sleep beside a free lock, a ledger of guarded writes, and that no key, request or allocation is
left. The suite and the chaos run have the invariants checked too, by setting
`FASTLOCK_CHECK_INVARIANTS`.

It leaves out blocking callers, TLS, Clusters and forks. Connecting, replication and the sentinels'
votes are modelled, though the rule that judges them is the real one. `tests/simulation/scripted/`
has tests that aim one fault at one message.
"""
