"""Points clients at a test's server, and back."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from traceback import walk_stack
from typing import Any, TypeAlias

from fastlock._clients.base import BaseClient, all_clients, on_new_client
from fastlock._core import Session
from fastlock._topology.address_parser import address_of
from fastlock._topology.settings import Settings
from fastlock.testing._server import reserved_places

AnyClient: TypeAlias = BaseClient[Any, Any, Any]


@contextmanager
def redirected(url: str, *, is_total: bool) -> Iterator[None]:
    """Moves the clients that exist already, and new ones that an import makes or that are not
    given a server.

    A client of a RedisServer stays where it is. With `is_total`, so does only one of a server that
    is started meanwhile. A copy stays if its original does.
    """
    address = address_of(url)
    earlier_places = set(reserved_places) if is_total else set()
    spared: set[bytes] = set()

    def move(client: AnyClient, is_given_server: bool = False) -> None:
        settings = client._settings
        places = set(map(str, settings.address.sentinels or settings.address.seeds))
        is_for_tests = places & (reserved_places - earlier_places | {str(address)})
        if is_for_tests or settings.identity in spared:
            return
        if is_total or not is_given_server or _is_importing():
            moved = settings._replace(
                identity=os.urandom(16), address=address, replicas=None, server_ids=set()
            )
            undo.callback(_move_back, client, settings, client._point_at(moved, None))
        else:
            spared.add(settings.identity)

    with ExitStack() as undo:
        for client in list(all_clients):
            move(client)
        on_new_client.append(move)
        undo.callback(on_new_client.remove, move)
        yield


def _is_importing() -> bool:
    return any(
        frame.f_code.co_filename.startswith("<frozen importlib") for frame, _ in walk_stack(None)
    )


def _move_back(client: AnyClient, settings: Settings, session: Session | None) -> None:
    if (used := client._point_at(settings, session)) is not None:
        used.begin_closing()
