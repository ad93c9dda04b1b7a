"""What PyInstaller cannot find by reading Python: the core, what that imports, and the Lua."""

from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import fastlock

PACKAGE = Path(fastlock.__file__).parent
IMPORTED_BY_CORE = """asyncio collections contextlib contextvars copyreg datetime functools hiredis
    importlib itertools mmap numbers os sys threading warnings weakref _ssl _thread fastlock._errors
    fastlock._base.commands fastlock._base.log fastlock._base.ticket""".split()  # noqa: SIM905
IMPORTED_ON_DEMAND = ["fastlock.compat", "fastlock._kinds.census"]


def _found(pattern: str) -> list[Path]:
    return sorted(path.relative_to(PACKAGE.parent) for path in PACKAGE.rglob(pattern))


_suffix = EXTENSION_SUFFIXES[0]
_core = [".".join(path.parts).removesuffix(_suffix) for path in _found(f"*{_suffix}")]

hiddenimports = [*_core, *IMPORTED_BY_CORE, *IMPORTED_ON_DEMAND]
datas = [(str(PACKAGE.parent / path), str(path.parent)) for path in _found("*.lua")]
