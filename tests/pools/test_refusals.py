"""A loop of tries that are refused without a request must let the local holder run."""

import pytest

from tests.support.programs import run_program

TRIES = {
    "plain": "client.get_lock('job').try_lock()",
    "past its deadline": "client.get_lock('job').try_lock(wait=1e-6)",
    "raising": "none_if_busy(client.get_lock('job').lock, wait=0)",
    "write": "client.get_read_write_lock('job').write.try_lock()",
    "multi": "client.get_multi_lock(client.get_read_write_lock('job').write).try_lock()",
    "many": "client.try_lock_many(['job'])",
}
PROGRAMS = {
    "asyncio": """
        import asyncio, contextlib, fastlock
        async def none_if_busy(call, **options):
            with contextlib.suppress(fastlock.LockTimeout):
                return await call(**options)
        async def spin():
            while not (hold := first(await {attempt})):
                pass
            return hold
        async def main():
            hold = await spin()
            spinning = asyncio.create_task(spin())
            await asyncio.sleep(0.01)
            await hold.unlock()
            print((await spinning).held)
        first = lambda won: won[0] if isinstance(won, list) else won
        client = fastlock.asyncio.Client()
        asyncio.run(main())
        """,
    "gevent": """
        from gevent import monkey
        monkey.patch_all()
        import contextlib, gevent, fastlock
        def none_if_busy(call, **options):
            with contextlib.suppress(fastlock.LockTimeout):
                return call(**options)
        def spin():
            while not (hold := first({attempt})):
                pass
            return hold
        first = lambda won: won[0] if isinstance(won, list) else won
        client = fastlock.Client()
        hold = spin()
        spinning = gevent.spawn(spin)
        gevent.sleep(0.01)
        hold.unlock()
        print(spinning.get().held)
        """,
}


@pytest.mark.parametrize("attempt", TRIES)
@pytest.mark.parametrize("runtime", PROGRAMS)
def test_the_holder_gets_to_release(server, admin, runtime, attempt):
    assert run_program(PROGRAMS[runtime].format(attempt=TRIES[attempt]), server.url) == "True"
