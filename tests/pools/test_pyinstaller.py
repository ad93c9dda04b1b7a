"""A program that PyInstaller has built."""

import os
import re
import runpy
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def test_the_hook_names_all_that_the_core_imports():
    """A build would miss one only in a program that nothing else makes import it."""
    named = runpy.run_path(str(ROOT / "fastlock/_pyinstaller/hook-fastlock.py"))["hiddenimports"]
    sources = "".join(path.read_text() for path in ROOT.glob("src/**/*.pyx"))
    found = re.findall(r"^ *(?:from (\S+) import |import (\S+)$)", sources, re.M)
    imported = {*map("".join, found), *re.findall(r'import_module\("(\S+)"\)', sources)}
    assert len(imported) > 10
    assert imported - set(named) == set()


def announce_hook(folder):
    """The entry point as pyproject.toml has it now, however old the installed metadata is."""
    entry_points = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    metadata = folder / "announcer-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: announcer\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(
        f"[pyinstaller40]\nhook-dirs = {entry_points['pyinstaller40']['hook-dirs']}\n"
    )


@pytest.mark.timeout(300)
def test_a_default_build_takes_each_kind_of_lock(server, tmp_path):
    announce_hook(tmp_path)
    (tmp_path / "app.py").write_text((ROOT / "tests/support/frozen_app.py").read_text())
    # PyInstaller cannot follow an editable install.
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, [ROOT, tmp_path]))}
    captured = {"cwd": tmp_path, "capture_output": True, "text": True}
    build = subprocess.run(
        [sys.executable, "-m", "PyInstaller", "app.py"], env=environment, **captured
    )
    if "ERROR: Python shared library" in build.stderr:
        pytest.skip("PyInstaller needs a shared libpython, which this Python lacks")
    assert build.returncode == 0, build.stderr[-4000:]

    run = subprocess.run(["dist/app/app"], env={"FASTLOCK_URL": server.url}, **captured)
    # A free-threaded Python warns as the GIL is turned on, and a frozen one ignores PYTHON_GIL.
    errors = [line for line in run.stderr.splitlines() if "lock (GIL) has been enabled" not in line]
    assert (run.stdout, errors) == ("locked\n", [])
    bundled = set(re.findall(r"\('(\w+)", (tmp_path / "build/app/PYZ-00.toc").read_text()))
    assert "fastlock" in bundled
    assert not bundled & {"celery", "django", "gevent", "prometheus_client", "pytest", "trio"}
