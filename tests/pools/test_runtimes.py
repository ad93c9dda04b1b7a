"""Libraries that change how Python runs either work, or are refused by name."""

import sys

import pytest

from tests.support.programs import run_program


@pytest.mark.parametrize("used_before", [False, True])
def test_eventlet_is_refused_once_it_has_patched(server, admin, used_before):
    run_program(
        f"""
        import eventlet, fastlock
        lock = fastlock.Client().get_lock("name")
        hold = {used_before} and lock.lock()
        eventlet.monkey_patch()
        for call in (lock.try_lock, fastlock.Client):
            try:
                call()
            except fastlock.FastlockError as error:
                assert "eventlet" in str(error)
            else:
                raise AssertionError(call)
        if hold:
            hold.unlock()
        """,
        server.url,
    )
    assert not admin.keys()


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="there it breaks asyncio.current_task")
@pytest.mark.parametrize("applied", ["first", "inside a task"])
def test_nest_asyncio(server, admin, applied):
    run_program(
        f"""
        import asyncio, nest_asyncio, fastlock
        client = fastlock.asyncio.Client()
        if {applied == "first"}:
            nest_asyncio.apply()

        async def take(name):
            async with client.get_lock(name) as hold:
                return hold.held

        async def main():
            async with client.get_lock("outer"):
                # Some are answered in the same batch as this task, but after it.
                others = [asyncio.ensure_future(take(str(number))) for number in range(50)]
                await client.get_lock("outer").is_locked()
                nest_asyncio.apply()
                loop = asyncio.get_running_loop()
                assert all(loop.run_until_complete(asyncio.gather(*others)))
                assert loop.run_until_complete(take("inner"))

        asyncio.run(main())
        """,
        server.url,
    )
    assert not admin.keys()
