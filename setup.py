"""Builds each src/**/*.pyx as a module of its own under fastlock._core."""

import os
import shlex
import sys
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

SOURCES = Path("src")
PACKAGE = "fastlock._core"
DIRECTIVES = {
    "language_level": 3,
    "cdivision": True,
    "nonecheck": True,  # So that an uninitialised object raises, and does not crash.
    "auto_pickle": False,
    "autotestdict": False,
}


def cimport_root() -> Path:
    """Cython finds a .pxd by its module's name, so src/ is linked in at the package's place."""
    root = Path("build", "cimport")
    link = root.joinpath(*PACKAGE.split("."))
    link.parent.mkdir(parents=True, exist_ok=True)
    (link.parent / "__init__.pxd").touch()
    if not link.is_symlink():
        link.symlink_to(os.path.relpath(SOURCES, link.parent))
    return root


class BuildCore(build_ext):
    def finalize_options(self) -> None:
        super().finalize_options()
        self.parallel = self.parallel or os.cpu_count()

    def copy_extensions_to_source(self) -> None:
        """The core's folders hold nothing but built modules, so a checkout lacks them."""
        for extension in self.extensions:
            Path(*extension.name.split(".")).parent.mkdir(parents=True, exist_ok=True)
        super().copy_extensions_to_source()


def build(sources: dict[str, str]) -> None:
    """Run setuptools on these Cython files, by their modules' names."""
    headers = sorted(SOURCES.rglob("*.h"))
    # These follow the interpreter's flags and CFLAGS, so CFLAGS is repeated to have the last word.
    flags = ["-O3", "-g1", "-fno-plt", "-pthread", *shlex.split(os.environ.get("CFLAGS", ""))]
    extensions = [
        Extension(
            name,
            [source],
            include_dirs=[str(header.parent) for header in headers],
            depends=[*map(str, headers)],
            extra_compile_args=flags,
            extra_link_args=["-pthread"],
        )
        for name, source in sources.items()
    ]
    modules = cythonize(
        extensions,
        build_dir="build",
        include_path=[str(cimport_root())],
        compiler_directives=DIRECTIVES,
        nthreads=os.cpu_count(),
    )
    setup(ext_modules=modules, cmdclass={"build_ext": BuildCore})


if __name__ == "__main__":  # The tests and Cython's worker processes import this file.
    if sys.platform == "win32":
        sys.exit(
            "fastlock does not run on Windows itself. Install it in WSL, the Windows Subsystem "
            "for Linux: https://learn.microsoft.com/windows/wsl/install"
        )
    build(
        {
            ".".join([PACKAGE, *path.relative_to(SOURCES).with_suffix("").parts]): str(path)
            for path in sorted(SOURCES.rglob("*.pyx"))
        }
    )
