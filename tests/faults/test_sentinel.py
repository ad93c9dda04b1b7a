import threading

import pytest
import redis
import redis.asyncio

import fastlock
from tests.faults.tools import (
    PATIENCE_S,
    calls_of,
    eventually_lock,
    frozen,
    locks_blocking,
    locks_in_asyncio,
    start_waiter,
)
from tests.support.observing import wait_for_renewals
from tests.support.programs import output_of
from tests.support.replication import ask
from tests.support.sentinel import SentinelSet
from tests.support.waiting import wait_until


@pytest.fixture
def group():
    with SentinelSet() as started:
        yield started


@pytest.fixture(scope="module")
def guarded_group():
    user = ("--user", "app", "on", ">hunter2", "~*", "&*", "+@all")
    with SentinelSet(*user, sentinel_password="hunter3") as started:
        yield started


class TestLogins:
    @pytest.fixture
    def group(self, guarded_group):
        return guarded_group

    @pytest.fixture
    def url(self, group):
        return group.url.replace("//", "//app:hunter2@") + "/2?sentinel_password=hunter3"

    def test_a_url_and_master_for(self, group, url):
        def master_for(flavour):
            sentinel = flavour(group.addresses, sentinel_kwargs={"password": "hunter3"})
            return sentinel.master_for(group.service, username="app", password="hunter2", db=2)

        with group.master().redis(db=2) as admin:
            for given in (url, master_for(redis.Sentinel), master_for(redis.asyncio.Sentinel)):
                locks_blocking(given, "job", lambda: admin.exists("job"))
                locks_in_asyncio(given, "job", lambda: admin.exists("job"))

    @pytest.mark.parametrize(
        ("right", "wrong", "cause"),
        [
            ("hunter2", "hunter9", "user name or password"),
            ("hunter3", "hunter9", "user name or password"),
            ("/locks", "/lox", "knows no service 'lox'"),
        ],
    )
    def test_a_mistake_is_named_at_once(self, right, wrong, cause, url, connect):
        with pytest.raises(fastlock.Unavailable, match=cause) as failure:
            connect(url.replace(right, wrong), timeout=600).get_lock("job").try_lock()
        assert "hunter" not in str(failure.value)

    def test_the_wrong_kind_of_address_is_explained(self, group, connect):
        url = group.sentinels[0].url.replace("//", "//:hunter3@")
        with pytest.raises(fastlock.Unavailable, match=r"redis\+sentinel://"):
            connect(url).get_lock("job").try_lock()
        with pytest.raises(TypeError, match="master_for"):
            fastlock.Client(redis.Sentinel(group.addresses))
        with pytest.raises(ValueError, match="master_for"):
            fastlock.Client(redis.Sentinel(group.addresses).slave_for(group.service))

    def test_a_slow_exit_under_gevent_is_clean(self, url):
        source = """
            from gevent import monkey; monkey.patch_all()
            import sys, fastlock
            class Slow:
                def __del__(self, sleep=monkey.get_original("time", "sleep")):
                    sleep(1.2)
            client = fastlock.Client(sys.argv[1], timeout=20)
            with client.get_lock("green").lock() as hold:
                print(hold.held)
            sys.slow = Slow()
        """
        assert output_of(source, url) == ["True"]

    def test_a_closed_client_lets_go_of_its_sentinel(self, group, url, connect):
        def watchers():
            listing = ask(group.sentinels[0], "CLIENT", "LIST")
            return sum(" name= " in line for line in listing.splitlines()) - 1

        wait_until(lambda: watchers() == 0)
        client = connect(url)
        client.get_lock("job").lock().unlock()
        wait_until(lambda: watchers() == 1)
        client.close()
        wait_until(lambda: watchers() == 0)


def test_a_failover_loses_none_of_a_thousand_and_waiters_carry_on(group, connect):
    client, rival = connect(group.url), connect(group.redis())
    holds = client.try_lock_many(map(str, range(1000)))
    waiters = [start_waiter(rival, rival.get_lock(name)) for name in "012"]
    successor = group.replica()
    group.kill_master()
    group.wait_for_master(successor)
    wait_for_renewals(client, len(holds))
    assert ask(successor, "DBSIZE") == len(holds)
    assert not any(waiter.done() for waiter in waiters)
    client.unlock_many(holds)
    for waiter in waiters:
        waiter.result(PATIENCE_S).unlock()


def test_an_old_master_that_stays_reachable_grants_nothing(group, connect):
    locks = [connect(group.url).get_lock(name) for name in "ab"]
    for lock in locks:
        lock.lock().unlock()
    unacknowledged = connect(group.url, replicas=0).get_lock("c")
    unacknowledged.lock().unlock()
    old, new = group.master(), group.replica()
    # Sentinel cannot demote it, and so it takes writes for good.
    ask(old, "ACL", "SETUSER", "default", "-slaveof", "-replicaof")
    failover = threading.Thread(target=group.failover)
    failover.start()
    wait_until(lambda: ask(new, "ROLE")[0] == "master", PATIENCE_S, ignore=redis.RedisError)
    with eventually_lock(locks[0]):
        assert ask(new, "EXISTS", "a")
    failover.join()
    with eventually_lock(locks[1]):
        assert ask(new, "EXISTS", "b")

    def has_followed():
        with eventually_lock(unacknowledged):
            return ask(new, "EXISTS", "c")

    wait_until(has_followed, ignore=fastlock.LockLost)  # Which is the price of replicas=0.
    assert ask(old, "ROLE")[0] == "master"


def test_a_dead_replica_is_excused_only_by_a_quorum_and_its_return_is_noticed(group, connect):
    master, replica = group.master(), group.replica()
    first, *others = group.sentinels
    lock = connect(group.url, timeout=1.5).get_lock("job")
    lock.lock().unlock()
    for sentinel in others:
        sentinel.stop()
    replica.stop()
    wait_until(lambda: "s_down" in str(ask(first, "SENTINEL", "REPLICAS", group.service)))
    # This is all that the minority side of a partition sees.
    for refused in (lock, connect(group.url, timeout=1.5).get_lock("fresh")):
        with pytest.raises(fastlock.Unavailable, match="replica"):
            refused.try_lock()
    others[0].start()
    eventually_lock(lock).unlock()

    source = """
        from gevent import monkey; monkey.patch_all()
        import sys, fastlock
        with fastlock.Client(sys.argv[1], timeout=20) as client:
            with client.get_lock("green").lock() as hold:
                print(hold.held)
    """
    assert output_of(source, group.url) == ["True"]

    replica.start()
    ask(replica, "REPLICAOF", "127.0.0.1", master.port)
    before = calls_of(master, "wait")
    wait_until(lambda: eventually_lock(lock).unlock() or calls_of(master, "wait") > before)


def test_holds_outlive_the_host_of_a_replica_and_a_sentinel(group, connect):
    client = connect(group.url, watchdog_lease=15)
    with client.get_lock("job").lock() as hold, frozen(group.replica(), group.sentinels[0]):
        wait_for_renewals(client, 1)
        assert "state=online" in ask(group.servers[0], "INFO", "replication")
        assert hold.held
