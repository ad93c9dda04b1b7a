"""Outside programs that some tests need."""

import os
import shutil

import pytest


def require(*programs):
    """Skip the calling test unless all `programs` are on PATH. With CI=true, fail it instead."""
    if missing := [program for program in programs if shutil.which(program) is None]:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop(f"not on PATH: {', '.join(missing)}")
