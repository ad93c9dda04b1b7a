"""Outside programs that some tests need."""

import os
import shutil

import pytest


def unavailable(reason):
    """Skip the calling test. With CI=true, fail it instead."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def require(*programs):
    """Stop the calling test unless all `programs` are on PATH."""
    if missing := [program for program in programs if shutil.which(program) is None]:
        unavailable(f"not on PATH: {', '.join(missing)}")
