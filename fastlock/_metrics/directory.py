"""Makes a directory for a pool's metrics when the user has named none.

Only `fastlock.prometheus` imports this, which keeps multiprocessing out of `import fastlock`.
"""

import multiprocessing
import os
import shutil
import sys
import tempfile
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from fastlock._metrics.files import VARIABLE, is_in_use


def _pool_name() -> str:
    """The same in all workers of a pool, which cannot be asked, and different in any other."""
    # Forked workers share the interpreter's random hash seed, and spawned ones a parent. The rest
    # tells programs apart where PYTHONHASHSEED is fixed.
    parent = multiprocessing.parent_process()
    kin = parent.pid if parent else (hash("fastlock"), sys.orig_argv)
    return f"{os.getpgrp()}-{sha256(repr(kin).encode()).hexdigest()[:16]}"


def _has_ended(pool: Path) -> bool:
    try:
        os.killpg(int(pool.name.partition("-")[0]), 0)
    except ProcessLookupError:
        return True
    return False


def set_default_directory() -> Path:
    """Make this pool's directory, for this process and its children, and remove ended pools'."""
    root = Path(tempfile.gettempdir(), f"fastlock-metrics-{os.geteuid()}")
    root.mkdir(mode=0o700, exist_ok=True)
    status = root.lstat()
    if status.st_uid != os.geteuid() or status.st_mode & 0o077:
        raise PermissionError(f"{root} is not private to this user")
    for pool in root.iterdir():
        with suppress(OSError, ValueError):
            # A pool in another container may share the directory, but not the process ids.
            if _has_ended(pool) and not is_in_use(pool):
                shutil.rmtree(pool)
    directory = root / _pool_name()
    directory.mkdir(exist_ok=True)
    os.environ[VARIABLE] = str(directory)
    return directory
