"""The tutorial and the guides' services do what their pages say."""

import signal

from tests.support.programs import finish, program, run_program
from tests.support.waiting import wait_until
from tests.test_docs import ROOT, TUTORIAL, examples_in

WORKER, SELLER = examples_in(TUTORIAL)


def await_line(process, text):
    assert any(text in line for line in iter(process.stdout.readline, "")), process.stderr.read()


def press_enter(process):
    print(file=process.stdin, flush=True)


def assert_loses(paused):
    paused.send_signal(signal.SIGCONT)
    output, errors = paused.communicate("\n", timeout=60)
    assert "LockLost" in errors and "Done" not in output and "Sold" not in output


def test_the_tutorials_second_worker_waits_for_a_release_or_a_kill(server, admin):
    with program(WORKER, url=server.url) as first:
        await_line(first, "has the lock")
        with program(WORKER, url=server.url) as second:
            wait_until(admin.pubsub_channels, 60)
            press_enter(first)
            await_line(first, "Done")
            await_line(second, "has the lock")
            with program(WORKER, url=server.url) as third:
                await_line(third, "is waiting")
                second.kill()
                await_line(third, "has the lock")


def test_the_tutorials_paused_worker_is_told(server):
    with program(WORKER, url=server.url) as paused:
        await_line(paused, "has the lock")
        paused.send_signal(signal.SIGSTOP)
        with program(WORKER, url=server.url) as second:
            await_line(second, "has the lock")
            assert_loses(paused)


def test_the_tutorials_paused_seller_writes_nothing(server, admin):
    with program(SELLER, url=server.url) as paused:
        await_line(paused, "0 sold")
        paused.send_signal(signal.SIGSTOP)
        for sold in range(2):
            with program(SELLER, url=server.url) as other:
                await_line(other, f"{sold} sold")
                press_enter(other)
                finish(other)
        assert_loses(paused)
    assert admin.get("shop:sold") == b"2"


def statuses_from(guide, url, requests):
    """Runs the guide's application, and `requests` as the body of a coroutine that has `http`."""
    driver = f"""
import asyncio, httpx
async def drive():
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://app") as http:
        {requests}
print(*[response.status_code for response in asyncio.run(drive())])
"""
    return run_program("\n".join([*examples_in(ROOT / "docs/guides" / guide), driver]), url).split()


def test_the_flash_sale_sells_each_buyer_one_and_no_more_than_it_has(server, admin):
    requests = """await http.put("/items/1?stock=10")
        orders = (http.put(f"/items/1/orders/u{n % 40}") for n in range(80))
        return await asyncio.gather(*orders)"""
    statuses = statuses_from("flash-sale.md", server.url, requests)
    told = {f"u{n}".encode() for n, status in enumerate(statuses[:40]) if status == "200"}
    assert statuses[:40] == statuses[40:] and statuses.count("410") == 60
    assert told == admin.smembers("sale:{1}:buyers") and admin.get("sale:{1}:left") == b"0"


def test_a_tenant_at_its_cap_is_refused_and_others_are_not(server, client):
    holds = [client.get_semaphore("exports:1", 3).lock() for _ in range(3)]
    requests = 'return [await http.post(f"/tenants/{tenant}/exports") for tenant in (1, 2)]'
    assert statuses_from("tenants.md", server.url, requests) == ["429", "200"]
    client.unlock_many(holds)
