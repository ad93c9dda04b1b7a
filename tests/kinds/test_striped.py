import asyncio
from collections import Counter
from uuid import UUID

import pytest

import fastlock
from tests.kinds.tools import PATIENCE_S, is_free
from tests.support.observing import figure, wait_for_waiters
from tests.support.programs import in_thread
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until


def test_a_key_maps_to_its_crc32_so_every_process_agrees(client):
    stock = client.get_striped_lock("stock:1001", stripes=1000)
    # The CRC-32 of "123456789" is the standard's check value, 3,421,780,262.
    for key in ("123456789", b"123456789", 123456789):
        assert stock.for_key(key).name == "stock:1001:segment262"
    assert stock.for_key(UUID(int=5)).name == stock.for_key(str(UUID(int=5))).name
    with stock.for_key(123456789) as hold:
        assert hold.stripe == 262


def test_bad_keys_and_counts_are_refused(client):
    for stripes in (0, 4097, 2.0, True):
        with pytest.raises(ValueError, match="stripes"):
            client.get_striped_lock("stock", stripes)
    for key in (1.0, None, object()):
        with pytest.raises(TypeError, match="every process"):
            client.get_striped_lock("stock", 4).for_key(key)


@pytest.mark.parametrize("stripes", [1, 8, 300])
def test_any_takes_each_stripe_once_and_then_none(client, rival, admin, stripes):
    locks = [one.get_striped_lock("stock", stripes) for one in (client, rival)]
    holds = [locks[turn % 2].try_lock_any() for turn in range(stripes)]
    assert sorted(hold.stripe for hold in holds) == list(range(stripes))
    assert all(hold.name == f"stock:segment{hold.stripe}" for hold in holds)
    assert [lock.try_lock_any() for lock in locks] == [None, None]
    assert not is_free(locks[0].for_key("any"))
    client.unlock_many(holds)
    assert admin.keys() == []


def test_any_tries_one_stripe_and_then_all_in_one_round_trip(server, connect, rival):
    with Proxy(server.port) as proxy:
        stock = connect(proxy.url).get_striped_lock("stock", 64)
        stock.try_lock_any().unlock()
        sent = {part for one in proxy.commands for part in one.args if part.startswith(b"stock:")}
        assert len(sent) == 1
        assert all(rival.try_lock_many(f"stock:segment{n}" for n in range(64) if n != 17))
        proxy.commands.clear()
        with stock.try_lock_any() as hold:
            assert hold.stripe == 17 and proxy.round_trips("segment") <= 2


def test_any_writes_one_stripe_and_spreads_the_load(client, admin):
    stock, counts = client.get_striped_lock("stock", 4), Counter()
    for _ in range(400):
        with stock.try_lock_any() as hold:
            counts[hold.stripe] += 1
    assert min(counts[stripe] for stripe in range(4)) > 40  # Seven deviations below 100.
    assert admin.info("commandstats")["cmdstat_pexpire"]["calls"] == 400


def test_any_sent_twice_leaves_one_stripe_taken(server, connect, admin):
    with Proxy(server.port) as proxy:
        stock = connect(proxy.url).get_striped_lock("stock", 8)
        stock.try_lock_any().unlock()
        fault = proxy.swallow_reply("acquire_any")
        with stock.try_lock_any() as hold:
            assert fault.answered.is_set()
            wait_until(lambda: admin.keys() == [hold.name.encode()])


def test_tasks_whose_tries_share_a_call_each_get_a_stripe(server):
    async def main():
        async with fastlock.asyncio.Client(server.url) as client:
            stock = client.get_striped_lock("stock", 8)
            holds = await asyncio.gather(*(stock.try_lock_any() for _ in range(10)))
            assert sorted(hold.stripe for hold in holds if hold) == list(range(8))
            await client.unlock_many(holds)

    asyncio.run(main())


def test_segmented_stock_is_sold_exactly(client, rival, admin):
    admin.mset({f"left:{stripe}": 50 for stripe in range(4)})

    def sell(stock):
        sold = 0
        while admin.mget(f"left:{stripe}" for stripe in range(4)) != [b"0"] * 4:
            if hold := stock.try_lock_any():
                with hold:
                    if left := int(admin.get(f"left:{hold.stripe}")):
                        admin.set(f"left:{hold.stripe}", left - 1)
                        sold += 1
        return sold

    sellers = [in_thread(sell, one.get_striped_lock("stock", 4)) for one in (client, rival) * 3]
    assert sum(seller.result(PATIENCE_S) for seller in sellers) == 200


def test_among_limits_the_stripes(client):
    stock = client.get_striped_lock("stock", 8)
    holds = [stock.try_lock_any(among=[5, 2, 5]) for _ in range(3)]
    assert {hold.stripe for hold in holds[:2]} == {2, 5} and holds[2] is None
    assert stock.try_lock_any(among=[], wait=None) is None
    with pytest.raises(ValueError, match="stripes from 0 to 7, not 8"):
        stock.try_lock_any(among=[8])


@pytest.mark.parametrize("holder", ["client", "rival"])
def test_a_wait_ends_with_whichever_stripe_is_freed_first(holder, request, client, admin):
    names = [f"stock:segment{index}" for index in range(4)]
    holds = request.getfixturevalue(holder).try_lock_many(names)
    stock, losses = client.get_striped_lock("stock", 4), []
    assert stock.try_lock_any(wait=0.5) is None
    assert figure(client, "lock_timeouts") == 1
    waiter = in_thread(stock.try_lock_any, among=[1, 2, 3], wait=20, on_lost=losses.append)
    wait_for_waiters(client)
    assert figure(client, "lock_wait_queue_size") == 1
    holds[0].unlock()
    client.unlock_many(holds[2:])
    hold = waiter.result(20)
    wait_until(lambda: set(admin.keys("stock:*")) == {names[1].encode(), hold.name.encode()})
    assert hold.stripe in (2, 3) and figure(client, "lock_wait_queue_size") == 0
    client.close()
    wait_until(lambda: losses == [hold])


def test_a_wait_takes_one_free_stripe_and_no_more(client, admin):
    hold = client.get_striped_lock("stock", 8).try_lock_any(wait=5)
    assert admin.keys() == [hold.name.encode()]
