"""The chaos run.

Four processes, with threads and asyncio, contend for every kind of lock, pass some on by ticket and
keep a ledger with guarded commands, under a seeded schedule of faults. Each also takes private
names that nobody else wants, and records what it believed and was answered. `--topology` chooses
stages and `--fault` faults; each fault strikes at least once.

Most stages have stopped and killed holders, flushed scripts, killed connections, a full server,
deleted keys and refused writes (`NOREPLICAS`, `MISCONF`). Where there are replicas, they die,
freeze, lag and return.

Each stage adds:

- `lone`: Lost and late replies, silence, cuts, an empty restart, a replica attached briefly.
- `stalls`: Only this: hot names and every default, while the server, one worker or all workers
  stand still for 0.5 to 5 s. Nothing is excused.
- `replicated`: One replica at a lone address, and a planned failover (`READONLY`).
- `sentinel`, `cluster`: Planned failovers, killed and frozen masters, promotion of a replica that
  was cut off, slot migrations.
- `sentinel-partitions`, `cluster-partitions`: Two replicas. The master and one replica, or one
  replica alone, are cut off, with old and new clients on both sides. The master is cut off from
  every server while clients reach everyone. Of five sentinels, only the quorum of two lose the
  master.
- `cluster-partitions-stated`, `-hidden`: The same, where `CONFIG` is refused and the node timeout
  is stated or not.
- `proxy`, `twemproxy`: Two shards behind a proxy that routes a script by its first key.
"""
