"""fastlock and real Redisson on the same locks. Run with -s to see the wake-up times.

They need Java and Maven, which fetches each version of Redisson from Maven Central.
"""

import itertools
import re
import statistics
import threading
import time

import pytest

from fastlock.testing import RedisServer
from tests.faults.tools import start_waiter
from tests.kinds.tools import PATIENCE_S, await_queue, is_free, queue_of, take_and_release
from tests.support.cluster import Cluster
from tests.support.hot_name import busy_pool, count_in
from tests.support.programs import in_thread, program
from tests.support.proxy import Proxy
from tests.support.redisson import VERSIONS, JavaError, Redisson
from tests.support.waiting import wait_until

pytestmark = pytest.mark.xdist_group("redisson")

EXCLUSIVE = ["plain", "fenced", "fair", "write", "multi"]
# The holder's kind, and a kind that it keeps out.
CONFLICTS = [*((kind, kind) for kind in EXCLUSIVE), ("read", "write"), ("write", "read")]
WAKE_UPS = 5
BUSY_PROCESS = """
import sys, threading, fastlock
lock = fastlock.Client(sys.argv[1]).get_lock(sys.argv[2])
def work():
    while True:
        with lock:
            pass
for _ in range(int(sys.argv[3])):
    threading.Thread(target=work, daemon=True).start()
with lock:
    print("busy", flush=True)
sys.stdin.read()
"""

FAIR_WAITERS = """
import sys, threading, fastlock
lock = fastlock.Client(sys.argv[1]).get_fair_lock(sys.argv[2])
for _ in range(5):
    threading.Thread(target=lock.lock).start()
"""

numbers = itertools.count()


@pytest.fixture(scope="module", params=["single", "cluster"])
def deployment(request):
    clustered = request.param == "cluster"
    with Cluster(node_timeout_ms=60_000) if clustered else RedisServer() as started:
        yield started


@pytest.fixture(scope="module", params=VERSIONS)
def jvm(request, deployment):
    clustered = isinstance(deployment, Cluster)
    with Redisson(deployment.url, request.param, cluster=clustered) as started:
        yield started


@pytest.fixture
def admin(deployment):
    with deployment.redis() as connection:
        yield connection


@pytest.fixture
def name():
    return f"order:{next(numbers)}"


@pytest.fixture
def java(jvm, name):
    def get(kind, thread="main"):
        names = [f"{name}:other", name] if kind == "multi" else [name]
        # Threads of its own, so that a test which fails cannot block the next.
        return jvm.get(kind, *names, thread=f"{name}:{thread}")

    return get


@pytest.fixture
def python(deployment, connect, name):
    client = connect(deployment.url)
    return lambda kind: {
        "plain": client.get_lock(name),
        "fenced": client.get_lock(name, fenced=True),
        "fair": client.get_fair_lock(name),
        "read": client.get_read_write_lock(name).read,
        "write": client.get_read_write_lock(name).write,
        "multi": client.get_multi_lock(name, f"{name}:other"),
    }[kind]


@pytest.fixture
def listeners(deployment, name):
    """Counts Redisson's channels for the lock that have a subscriber, classic or sharded."""
    nodes = [node.redis() for node in getattr(deployment, "nodes", [deployment])]
    version = nodes[0].info("server")["redis_version"]
    questions = ["CHANNELS"] if str(version).startswith("6.") else ["CHANNELS", "SHARDCHANNELS"]
    yield lambda: sum(
        not re.search(rb"-\w{12}$", channel)  # A channel of offers ends in a UUID.
        for node in nodes
        for question in questions
        for channel in node.execute_command("PUBSUB", question, f"*{name}*")
    )
    for node in nodes:
        node.close()


def await_sleeper(listeners):
    wait_until(listeners)
    time.sleep(0.03)  # A waiter tries once more after subscribing, which needs no message.


def epoch_us():
    return time.time_ns() // 1000


@pytest.mark.parametrize(("held", "wanted"), CONFLICTS)
def test_each_side_excludes_the_other(java, python, held, wanted):
    with python(held), python(held):
        assert java(held).is_locked().result()
        assert not java(wanted).try_lock().result()
        with pytest.raises(JavaError, match="IllegalMonitorState"):
            java("plain" if held == "multi" else held).unlock().result()
        assert python(held).is_owned()
    assert java(held).try_lock().result()
    assert python(held).is_locked()
    assert python(wanted).try_lock() is None
    java(held).unlock().result()
    assert is_free(python(wanted))


@pytest.mark.parametrize(("held", "wanted"), CONFLICTS)
def test_each_side_wakes_the_other_within_100_ms(java, python, listeners, held, wanted):
    """Unwoken, Python would sleep some 850 ms more, and Java for the rest of the lease."""
    java_ms, python_ms = [], []
    for _ in range(WAKE_UPS):
        with python(held):
            wait_until(lambda: not listeners())
            waiter = java(wanted).lock()
            await_sleeper(listeners)
            released_us = epoch_us()
        java_ms.append((waiter.result().epoch_us - released_us) / 1000)
        java(wanted).unlock().result()

        java(held).lock().result()
        wait_until(lambda: not listeners())
        waiter = in_thread(take_and_release, python(wanted), lambda _: epoch_us())
        await_sleeper(listeners)
        released_us = java(held).unlock().result().epoch_us
        python_ms.append((waiter.result(PATIENCE_S) - released_us) / 1000)

    for side, spans_ms in [("Java", java_ms), ("Python", python_ms)]:
        median_ms = statistics.median(spans_ms)
        print(f"\n{side} woke in {median_ms:.1f} ms (median), {max(spans_ms):.1f} ms (longest)")
        assert min(spans_ms) > 0
        assert median_ms < 100, spans_ms


@pytest.mark.parametrize("kind", ["plain", "fair", "read", "write"])
def test_each_side_can_break_the_others_lock(java, python, kind):
    python(kind).lock()
    assert java(kind).force_unlock().result()
    assert not python(kind).is_owned()
    java(kind).lock(lease=600).result()
    assert 500 < python(kind).remaining() <= 600
    assert python(kind).force_unlock()
    assert not java(kind).is_locked().result()


@pytest.mark.parametrize("name", ["a{tag}c", "заказ 1"])
@pytest.mark.parametrize("kind", ["fenced", "fair", "write"])
def test_tagged_and_unicode_names_give_the_same_keys(java, python, admin, listeners, name, kind):
    tagged = name if "{" in name else f"{{{name}}}"
    with python("read" if kind == "write" else kind) as hold:
        waiter = java(kind).lock()
        if kind == "fair":
            wait_until(lambda: admin.llen(f"redisson_lock_queue:{tagged}"))
        elif kind == "write":
            java("read", "reader").lock().result()
            java("read", "reader").unlock().result()
        assert not java(kind, "other").try_lock().result()
        await_sleeper(listeners)
    outcome = waiter.result(10)
    java(kind).unlock().result()
    assert kind != "fenced" or outcome.token == hold.token + 1


def test_tokens_rise_across_both(java, python):
    tokens = []
    for _ in range(5):
        tokens.append(java("fenced").lock().result().token)
        java("fenced").unlock().result()
        tokens.append(take_and_release(python("fenced"), lambda hold: hold.token))
    assert tokens[0] == 1
    assert all(earlier < later for earlier, later in itertools.pairwise(tokens))


@pytest.mark.parametrize("holder", ["java", "python"])
@pytest.mark.parametrize("java_wait", [None, 50, 3600])
def test_a_mixed_fair_queue_keeps_its_order(java, python, admin, name, holder, java_wait):
    """Each Java winner lowers the scores behind it by its own wait, and then drops the overdue."""
    if holder == "java":
        java("fair").lock().result()
    else:
        python("fair").lock()
    moments_us = []
    for place, side in enumerate("JPPJJPJP"):
        if side == "J":
            lock = java("fair", place)
            won = lock.lock() if java_wait is None else lock.try_lock(wait=java_wait)
            unlocked = lock.unlock()
            moments_us.append(lambda won=won, end=unlocked: end.result() and won.result().epoch_us)
        else:
            waiter = in_thread(take_and_release, python("fair"), lambda _: epoch_us())
            moments_us.append(waiter.result)
        await_queue(admin, name, place + 1)
    if holder == "java":
        java("fair").unlock().result()
    else:
        python("fair").unlock()
    order = [moment_us() for moment_us in moments_us]
    assert order == sorted(order)
    assert queue_of(admin, name) == []


def test_a_java_waiter_that_outstays_its_score_is_not_left_asleep(
    java, python, admin, listeners, name
):
    with python("fair").lock(lease=600):
        waiter = java("fair").lock()
        await_sleeper(listeners)
        admin.zadd(f"redisson_lock_timeout:{{{name}}}", {queue_of(admin, name)[0]: 1})
    assert waiter.result(10)
    java("fair").unlock().result()


def test_killed_python_waiters_do_not_strand_a_java_waiter(
    deployment, java, python, admin, listeners, name
):
    deadlines = f"redisson_lock_timeout:{{{name}}}"
    with python("fair").lock(lease=600):
        with program(FAIR_WAITERS, deployment.url, name):
            await_queue(admin, name, 5)
            # Makes Redisson 3 sleep until it is told, as it does after its first few seconds.
            admin.zincrby(deadlines, -3500, queue_of(admin, name)[-1])
            waiter = java("fair").lock()
            await_queue(admin, name, 6)
        await_sleeper(lambda: listeners() == 1)
        released_us = epoch_us()
    print(f"\nJava won {(waiter.result(20).epoch_us - released_us) / 1e6:.1f} s after the release")
    java("fair").unlock().result()


def test_a_java_waiter_that_gives_up_costs_nobody_a_place(java, python, admin, name):
    with python("fair"):
        leaver = java("fair").try_lock(wait=0.7)
        wait_until(lambda: queue_of(admin, name) or leaver.done())
        waiter = in_thread(take_and_release, python("fair"))
        assert not leaver.result()
        await_queue(admin, name, 1)
        queue = queue_of(admin, name)
        assert not java("fair").try_lock().result()  # Which drops a head that is overdue.
        assert queue_of(admin, name) == queue
    assert waiter.result(PATIENCE_S)


def test_readers_share_and_neither_side_takes_the_other_for_dead(java, python, admin, name):
    with python("read"), python("read"):
        assert java("read").try_lock().result()
        java("read").unlock().result()
        assert python("read").is_owned()
        assert not java("write", "writer").try_lock().result()
        for _ in range(2):
            java("read").lock(lease=20).result()
    assert python("write").try_lock() is None
    assert 0 < admin.pttl(name) <= 20_000
    for _ in range(2):
        java("read").unlock().result()
    assert is_free(python("write"))


def test_a_downgrade_on_either_side_lets_the_other_read(java, python):
    with python("write"):
        reading = python("read").lock()
        waiter = java("read").lock()
    with reading:
        assert waiter.result(10)
        java("read").unlock().result()
    for step in (java("write").lock, java("read").lock, java("write").unlock):
        step().result()
    assert (is_free(python("read")), is_free(python("write"))) == (True, False)
    java("read").unlock().result()


@pytest.mark.parametrize("kind", EXCLUSIVE)
def test_a_mixed_unprotected_counter_comes_out_exact(java, python, admin, name, kind):
    key, lock, java_done = f"count:{name}", python(kind), threading.Event()

    def increment():
        """Goes on for as long as Java does, so that the two must overlap."""
        for count in itertools.count(1):
            with lock.lock(wait=PATIENCE_S):
                admin.set(key, int(admin.get(key) or 0) + 1)
            if java_done.wait(0.001):
                return count

    workers = [in_thread(increment) for _ in range(2)]
    try:
        for pending in [java(kind, thread).increment(key, 15) for thread in range(2)]:
            pending.result(PATIENCE_S)
    finally:
        java_done.set()
    expected = 30 + sum(worker.result(PATIENCE_S) for worker in workers)
    assert int(admin.get(key)) == expected


@pytest.mark.parametrize("threads", [1, 8])
def test_a_busy_program_does_not_starve_java(deployment, java, name, threads):
    waits_ms = []
    with program(BUSY_PROCESS, deployment.url, name, threads) as process:
        assert process.stdout.readline() == "busy\n"
        for _ in range(10):
            asked_us = epoch_us()
            outcome = java("plain").try_lock(wait=10).result()
            assert outcome
            waits_ms.append((outcome.epoch_us - asked_us) / 1000)
            java("plain").unlock().result()
            wait_until(lambda: java("plain").is_locked().result())  # Python is back at work.
    print(f"\nJava waited {statistics.median(waits_ms):.1f} ms (median), {max(waits_ms):.1f} ms")


@pytest.mark.alone
def test_a_busy_pool_never_keeps_java_waiting_250_ms(deployment, jvm, name, tmp_path):
    """One test for all the pairs, since each that runs alone holds up the rest."""
    for busy, wanted in (pair for pair in CONFLICTS if "multi" not in pair):
        shared, counter = f"{name}:{busy}:{wanted}", tmp_path / f"{busy}-{wanted}"
        lock, waits_ms = jvm.get(wanted, shared, thread=shared), []
        with busy_pool(deployment.url, busy, shared, counter, ["blocking"] * 8) as pool:
            for _ in range(3):
                asked_us = epoch_us()
                outcome = lock.try_lock(wait=10).result()
                assert outcome
                waits_ms.append((outcome.epoch_us - asked_us) / 1000)
                if wanted != "read":
                    with counter.open("r+b") as file:
                        file.write((count_in(counter) + 1).to_bytes(8))
                lock.unlock().result()
                pool.await_turns(2)
            turns = pool.stop()
        print(f"\nJava's {wanted} lock waited at most {max(waits_ms):.0f} ms among {busy} locks")
        assert count_in(counter) == len(waits_ms) * (wanted != "read") + turns * (busy != "read")
        assert max(waits_ms) < 250, (busy, wanted)


@pytest.mark.parametrize("first", ["java", "python"])
def test_each_side_takes_returns_and_wakes_for_permits(
    deployment, connect, java, name, listeners, first
):
    client = connect(deployment.url)
    ours, theirs = client.get_semaphore(name, 2), java("semaphore")
    assert first == "python" or theirs.try_set_permits(2).result()
    hold = ours.lock()
    assert not theirs.try_set_permits(9).result() and theirs.available().result().token == 1
    assert theirs.lock().result()
    assert ours.try_lock() is None and not java("semaphore", "other").try_lock().result()
    assert ours.info().remaining is None and len(ours.info().holders) == 2

    waiting = java("semaphore", "other").lock(lease=600)
    wait_until(listeners)
    hold.unlock()
    assert waiting.result(10)  # Java never polls, and would sleep for as long as our lease.
    waiter = start_waiter(client, ours)
    assert theirs.unlock().result()
    assert waiter.result(10).held and ours.available() == 0


def test_each_side_reclaims_the_others_expired_permit(deployment, connect, java, name):
    ours, theirs = connect(deployment.url).get_semaphore(name, 1), java("semaphore")
    ours.lock(lease=0.1)
    assert theirs.try_lock(wait=10, lease=0.1).result()
    with ours.lock(wait=10):
        assert theirs.available().result().token == 0
    assert theirs.available().result().token == 1


def test_the_limit_holds_among_both(deployment, connect, java, name):
    semaphore, inside = connect(deployment.url).get_semaphore(name, 3), f"{{{name}}}:inside"
    semaphore.set_permits(3)
    theirs = [java("semaphore", thread).increment(inside, 40) for thread in range(3)]

    def work():
        most = 0
        while not all(one.done() for one in theirs):
            with semaphore as hold:
                most = max(most, hold.execute("INCR", inside))
                hold.commit(("DECR", inside))
        return most

    ours = [in_thread(work) for _ in range(6)]
    seen = [one.result(PATIENCE_S).token for one in theirs] + [one.result(10) for one in ours]
    assert max(seen) == 3 == semaphore.available()


@pytest.mark.parametrize("first", ["python", "java"])
def test_a_number_that_java_sets_is_pinned(deployment, connect, java, name, admin, first):
    ours, theirs = connect(deployment.url).get_semaphore(name, 5, idle_ttl=60), java("semaphore")
    if first == "python":
        ours.lock().unlock()
    assert (theirs.set_permits if first == "python" else theirs.try_set_permits)(2).result()
    with ours:
        assert ours.permits() == 2 and admin.pttl(name) == -1
        theirs.set_permits(1).result()  # By as many as are held, as if their key had been lost.
    assert ours.permits() == 1
    ours.set_permits(None)
    with ours:
        assert theirs.available().result().token == 4 and admin.pttl(name) > 0


@pytest.mark.parametrize("lease", [None, 10, 600])
@pytest.mark.parametrize("seen_by", ["release", "renewal", "refusal"])
def test_a_java_holder_pins_it_and_keeps_the_keys(
    deployment, connect, java, name, admin, seen_by, lease
):
    client, theirs = connect(deployment.url), java("semaphore")
    ours = client.get_semaphore(name, 2, idle_ttl=0.05)
    hold = ours.lock()
    assert theirs.lock(lease=lease).result()
    match seen_by:
        case "release":
            hold.unlock()
        case "renewal":
            hold.extend(lease=20)
        case "refusal":
            assert client.get_semaphore(name, 9).try_lock() is None
    assert admin.pttl(name) == -1 and admin.ttl(f"{{{name}}}:timeout") > 10**9
    hold.unlock()
    assert theirs.unlock().result()
    with client.get_semaphore(name, 9, idle_ttl=0.05):
        assert ours.permits() == 2
    assert admin.pttl(name) == -1


def test_javas_release_and_lower_number_are_not_taken_for_a_loss(deployment, connect, java, name):
    ours, theirs = connect(deployment.url).get_semaphore(name, 3), java("semaphore")
    with ours:
        assert theirs.lock().result()
    assert theirs.unlock().result() and theirs.set_permits(2).result()
    assert ours.permits() == 2


def test_a_java_waiter_is_woken_for_permits_that_were_lost(
    deployment, connect, java, name, admin, listeners
):
    ours, theirs = connect(deployment.url).get_semaphore(name, 1), java("semaphore")
    assert theirs.try_set_permits(1).result()
    hold = ours.lock(lease=600)
    waiting = theirs.lock()
    wait_until(listeners)
    admin.delete(f"{{{name}}}:timeout")
    assert not ours.is_owned() and not hold.held
    assert waiting.result(10)


@pytest.mark.parametrize("kind", ["plain", "write"])
def test_a_late_force_unlock_spares_the_same_java_threads_next_hold(
    deployment, connect, java, name, admin, kind
):
    if isinstance(deployment, Cluster):
        pytest.skip("a Cluster's client goes around the proxy")
    with Proxy(deployment.port) as proxy:
        client, theirs = connect(proxy.url, timeout=1), java(kind)
        ours = client.get_lock(name) if kind == "plain" else client.get_read_write_lock(name).write
        assert not ours.force_unlock() and theirs.lock(lease=600).result()
        proxy.pass_reply("force")
        late = proxy.hold_request("force")
        assert ours.force_unlock() and theirs.lock(lease=600).result()
        late.deliver()
        assert admin.exists(name)
