"""What setup.py does with the platform and the flags that it is given."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def python(source, **variables):
    command = [sys.executable, "-c", source]
    return subprocess.run(
        command, cwd=ROOT, env=os.environ | variables, capture_output=True, text=True
    )


def test_on_windows_the_install_stops_and_points_to_wsl():
    done = python(
        "import sys, sysconfig, Cython.Build, setuptools.build_meta as backend\n"
        "sysconfig.get_config_vars()  # Their file is named for the platform.\n"
        "sys.platform = 'win32'\n"
        "backend.get_requires_for_build_wheel()"
    )
    assert (done.returncode, done.stdout) == (1, "")
    assert "WSL" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize(("given", "used"), [("", "-O3"), ("-g", "-O3"), ("-O1 -g", "-O1")])
def test_cflags_has_the_last_word_on_optimisation(given, used):
    """The compiler obeys the last of these flags. In its place, echo prints them."""
    done = python(
        "import setup, sys, tempfile\n"
        "with tempfile.TemporaryDirectory() as place:\n"
        "    sys.argv[1:] = '--quiet', 'build_ext', '-b', place, '-t', place\n"
        "    setup.build({'fastlock._core.base.platform': 'src/base/platform.pyx'})",
        CC="echo",
        LDSHARED="true",
        CFLAGS=given,
    )
    assert done.returncode == 0, done.stderr
    assert [flag for flag in done.stdout.split() if flag.startswith("-O")][-1] == used
