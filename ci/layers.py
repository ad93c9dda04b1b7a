"""Checks the layers of docs/contributing/architecture.md, in Cython and Python alike.

A module may use only its own layer and those before it, and no modules may form a cycle. Outside
engine/, the engine is used only through engine/door/, and none of its fields is touched.
"""

import ast
import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

# Lowest first. A module belongs to the longest name that it begins with.
LAYERS = [
    "_version _errors _base",
    "_core.base",
    "_core.engine",
    "_core.engine.net",
    "_core.engine.locks",
    "_core.engine.loop _core.engine.door",
    "_core.runtime",
    "_core.api",
    "_core",
    "_topology",
    "_metrics",
    "_service",
    "_kinds",
    "_clients asyncio",
    "_compatible compat",
    "__init__",
    "celery django opentelemetry prometheus testing _pyinstaller",
    "_cli __main__",
]
RANKS = {name: rank for rank, layer in enumerate(LAYERS) for name in layer.split()}
ENGINE = "_core.engine."
DOOR = "_core.engine.door"
ENGINE_INSIDES = re.compile(
    r"\b(engine|request|grant)\.[a-z_]|\bengine_(un)?lock\b|\bpthread_mutex"
)


def module_of(path: Path, root: Path) -> str:
    parts = path.relative_to(root).with_suffix("").parts
    parts = ("_core", *parts[1:]) if parts[0] == "src" else parts[1:]
    return ".".join(parts).removesuffix(".__init__")


def rank_of(module: str) -> int | None:
    names = [name for name in RANKS if f"{module}.".startswith(f"{name}.")]
    return RANKS[max(names, key=len)] if names else None


def imports_in(path: Path) -> Iterator[tuple[str, list[str]]]:
    """Each module that it names, with the names that it takes from there."""
    text = path.read_text()
    if path.suffix != ".py":
        for module, names in re.findall(r"^ *from (\S+) c?import (\([^)]*\)|.*)", text, re.M):
            yield module, re.findall(r"\w+", names)
        yield from ((module, []) for module in re.findall(r"^ *c?import (\S+)", text, re.M))
        return
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.ImportFrom):
            yield "." * node.level + (node.module or ""), [alias.name for alias in node.names]
        elif isinstance(node, ast.Import):
            yield from ((alias.name, []) for alias in node.names)


def problems_in(root: Path) -> Iterator[str]:
    paths = [*root.glob("fastlock/**/*.py"), *root.glob("src/**/*.pyx"), *root.glob("src/**/*.pxd")]
    uses: dict[str, set[str]] = {module_of(path, root): set() for path in paths}
    for path in sorted(paths):
        module, place = module_of(path, root), path.relative_to(root)
        if (rank := rank_of(module)) is None:
            yield f"{place} is in no layer"
            continue
        is_above_engine = path.suffix != ".py" and rank > RANKS[DOOR]
        for full_name, names in imports_in(path):
            if full_name.startswith("."):
                yield f"{place} has a relative import"
            if full_name.partition(".")[0] != "fastlock":
                continue
            package = full_name.removeprefix("fastlock").removeprefix(".")
            submodules = [f"{package}.{name}".removeprefix(".") for name in names]
            for used in {one if one in uses else package or "__init__" for one in submodules} or {
                package or "__init__"
            }:
                uses[module].add(used)
                if (rank_of(used) or 0) > rank:
                    yield f"{place} uses {used}, which is in a later layer"
                if is_above_engine and used.startswith(ENGINE) and not used.startswith(DOOR):
                    yield f"{place} uses {used}, and not the engine's door"
                if path.suffix == ".py" and used.startswith("_core.") and module != "_core":
                    yield f"{place} uses {used}, and not fastlock._core"
        code = re.sub(r'""".*?"""|#[^\n]*|\nfrom \S+', "", f"\n{path.read_text()}", flags=re.S)
        if is_above_engine and (found := ENGINE_INSIDES.search(code)):
            yield f"{place} reaches into the engine, at {found[0]!r}"
    try:
        TopologicalSorter({module: used - {module} for module, used in uses.items()}).prepare()
    except CycleError as cycle:
        yield f"these modules form a cycle: {' < '.join(cycle.args[1])}"


if __name__ == "__main__":
    problems = list(problems_in(Path(sys.argv[1] if sys.argv[1:] else Path(__file__).parents[1])))
    print(*problems or ["The layers hold."], sep="\n")
    sys.exit(bool(problems))
