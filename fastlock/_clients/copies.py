"""How a client's settings travel, and the engine that its copies in one process share.

A *lender* is a hidden client that has that engine. The original keeps an engine of its own.
"""

import pickle
import sys
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from hashlib import sha256
from typing import Any, Self
from weakref import WeakValueDictionary

from fastlock._core import ClientCore
from fastlock._topology.address import Endpoint
from fastlock._topology.settings import IDENTITY_BYTES, Settings

# A worker drops or closes each task's copy before the next comes, and must not dial again for it.
MAX_IDLE_LENDERS = 16
# Those that can send a lambda. An object is not told which pickler has come for it.
BY_VALUE_PICKLERS = ("cloudpickle", "joblib.externals.cloudpickle", "ray.cloudpickle", "dill")

_in_use: WeakValueDictionary[bytes, ClientCore] = WeakValueDictionary()
_recent: OrderedDict[bytes, ClientCore] = OrderedDict()


def lender_for(settings: Settings, make: Callable[[Settings], ClientCore]) -> ClientCore:
    """It takes no mutex, which a fork could leave held. Of two that are made at once, one wins."""
    identity = settings.identity
    lender = _in_use.get(identity) or _recent.setdefault(identity, make(settings))
    _in_use[identity] = _recent[identity] = lender
    with suppress(KeyError):  # Another thread has dropped it.
        _recent.move_to_end(identity)
    if len(_recent) > MAX_IDLE_LENDERS:
        _recent.popitem(last=False)
    return lender


class Parcel:
    """Settings on their way to a copy. Only pickling takes them apart."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def __deepcopy__(self, _: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """What has been learnt from the servers stays behind, so a client always pickles alike."""
        address = self.settings.address
        _pickled("address_remap", address.remap)
        address = address._replace(
            seeds=tuple(map(_packed, address.seeds)),
            sentinels=tuple(map(_packed, address.sentinels)),
        )
        identity = self.settings.identity
        if provider := address.seeds[0].settings.get("credential_provider"):
            # Its password can change, and an engine that has the old one could not log in again.
            login = sha256(_pickled("credential_provider", provider)).digest()
            identity = identity[:IDENTITY_BYTES] + login
        settings = self.settings._replace(identity=identity, address=address, server_ids=set())
        return Parcel, (settings,)


def _packed(endpoint: Endpoint) -> Endpoint:
    for name, value in endpoint.settings.items():
        _pickled(name, value)
    return replace(endpoint, is_sharded_by_run_id={})


def _pickled(name: str, value: object) -> bytes:
    for pickler in (pickle, *filter(None, map(sys.modules.get, BY_VALUE_PICKLERS))):
        with suppress(Exception):  # Its text could quote a password.
            return bytes(pickler.dumps(value))
    raise TypeError(
        f"this fastlock client cannot be pickled, since its {name}, a {type(value).__name__}, "
        "cannot: give it one that can, or make the client in the process that uses it"
    )
