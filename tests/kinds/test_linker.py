"""Each script has the Lua that it needs, and no more."""

import re
from pathlib import Path

from fastlock._kinds import fair, linker, plain, read_write, striped
from fastlock._kinds.definition import Script

SCRIPTS = [
    script
    for module in (plain, fair, read_write, striped)
    for value in vars(module).values()
    for script in (value.values() if isinstance(value, dict) else [value])
    if isinstance(script, Script)
]
LIBRARY = """
local LIMIT, WORD = 2 ^ 3, 'LIMIT'
local function unused() return 0 end
local function shared() return LIMIT end
local function inner() return shared() + #WORD end
local function rare() -- Seldom.
  return inner() -- unused
end
"""


def test_it_keeps_what_is_used_and_hides_what_is_seldom_used(admin, tmp_path):
    (tmp_path / "library.lua").write_text(LIBRARY)
    script = linker.link([str(tmp_path / "library.lua")], "return shared() + rare()", {})
    assert re.findall(r"function (\w+)", script) == ["shared", "rare", "inner"]
    assert admin.eval(script, 0) == 8 + 8 + 5


def test_no_script_uses_a_name_that_it_does_not_define():
    """Redis would only say so when a rare branch is taken."""
    lua = "".join(path.read_text() for path in Path(linker.__file__).parent.rglob("*.lua"))
    functions = set(re.findall(r"^local function (\w+)", lua, re.M))
    for script in SCRIPTS:
        source = re.sub(r"'[^']*'", "''", script.source().decode())
        assert not set(re.findall(r"\b[A-Z_]{3,}\b", source)) - {"KEYS", "ARGV"}
        for call in re.finditer(r"(?<![\w.:])(\w+)\(", source):
            if call[1] in functions:
                assert f"function {call[1]}(" in source[: call.end()], (script.action, call[1])
