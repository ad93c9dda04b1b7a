"""What only a client needs. It imports redis-py, and takes longer than all the rest together.

All of it is imported for the first client, and none for its first lock: a child that is forked
during an import can never finish it.
"""

from fastlock._clients.batched import batched
from fastlock._clients.batching import Terms
from fastlock._clients.copies import Parcel, lender_for
from fastlock._clients.exclusive import exclusive
from fastlock._clients.options import settings_of
from fastlock._kinds.info import info
from fastlock._service.supervisor import Supervisor
from fastlock._topology.processes import ProcessDirectory

__all__ = [
    "Parcel",
    "ProcessDirectory",
    "Supervisor",
    "Terms",
    "batched",
    "exclusive",
    "info",
    "lender_for",
    "settings_of",
]
