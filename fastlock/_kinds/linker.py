"""Makes one script of several Lua files, with only the definitions that it uses.

Redis runs a whole script at each call, and so allocates and later collects every function and every
variable that a function captures. That costs more than the commands do.

A file is a list of definitions, each of which begins a line with `local`, and uses only earlier
ones. Names in capitals are constants, whose values are written where they are used.
"""

import os
import re
from collections.abc import Iterable, Mapping
from functools import cache
from typing import NamedTuple

_WORD = re.compile(r"(?<![\w.:'])[A-Za-z_]\w*")
_CONSTANT = re.compile(r"(?<![\w'])[A-Z][A-Z_]+\b")


class Definition(NamedTuple):
    name: str
    text: str
    words: frozenset[str]


@cache
def read(path: str) -> str:
    """Comments are left out, so that rewording one keeps the digest."""
    with open(os.path.join(os.path.dirname(__file__), path)) as file:
        lines = [line.partition(" -- ")[0].rstrip() for line in file if line.lstrip()[:2] != "--"]
    return "\n".join(filter(None, lines))


@cache
def _parse(path: str) -> tuple[list[Definition], dict[str, str]]:
    definitions: list[Definition] = []
    constants: dict[str, str] = {}
    for text in f"\n{read(path)}".split("\nlocal ")[1:]:
        if text[0].isupper():
            names, values = text.split(" = ")
            constants.update(zip(names.split(", "), values.split(", "), strict=True))
        else:
            name, *words = _WORD.findall(text.removeprefix("function "))
            definitions.append(Definition(name, f"local {text}", frozenset(words)))
    return definitions, constants


def link(paths: Iterable[str], main: str, given: Mapping[str, str]) -> str:
    """`main` is the script's body, and `given` has further constants."""
    parts, needed, constants = [main], set(_WORD.findall(main)), dict(given)
    for path in reversed(list(paths)):
        definitions, its_constants = _parse(path)
        constants |= its_constants
        for definition in reversed(definitions):
            if definition.name in needed:
                needed |= definition.words
                parts.append(definition.text)

    def value_of(word: re.Match[str]) -> str:
        return f"({constants[word[0]]})" if word[0] in constants else word[0]

    return _CONSTANT.sub(value_of, "\n".join(reversed(parts)))
