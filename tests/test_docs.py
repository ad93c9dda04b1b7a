import inspect
import re
from pathlib import Path

import pytest

import fastlock
from tests.support.acl import INFO_RULES, LEAST_ACL, SEMAPHORE_RULES
from tests.support.programs import run_program

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"  # Its programs wait for their reader: see test_guides.py.


def examples_in(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def anchors_in(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


def title_of(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize(
    "page", [p for p in PAGES if examples_in(p) and p != TUTORIAL], ids=title_of
)
def test_the_examples_run(server, page):
    source = "\n".join([*examples_in(page), "print('reached the end')"])
    assert run_program(source, server.url).endswith("reached the end")


@pytest.mark.parametrize("page", PAGES, ids=title_of)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_in(target), f"{path}#{anchor}"


def test_the_documented_acl_is_the_tested_one():
    page = " ".join((ROOT / "docs/reference/servers.md").read_text().split())
    assert LEAST_ACL in page and SEMAPHORE_RULES in page and INFO_RULES in page


def test_every_page_can_be_reached_from_the_readme():
    linked = {ROOT / path for path in re.findall(r"\]\(([^)#]*)", PAGES[0].read_text())}
    assert set(PAGES[2:]) <= linked


def test_the_reference_names_every_call_and_option():
    reference = "".join(page.read_text() for page in ROOT.glob("docs/reference/*.md"))
    names = {*fastlock.__all__} - {"Holder", "LockInfo", "Metrics", "ReadWriteLock", "StripedLock"}
    for owner in (fastlock.Client, fastlock.Semaphore, fastlock.Hold, fastlock.Interrupt):
        names |= {name for name in dir(owner) if not name.startswith("_")}
    for call in (fastlock.Client, fastlock.Client.batched, fastlock.Client.exclusive):
        names |= inspect.signature(call).parameters.keys() - {"self"}
    assert sorted(name for name in names if not re.search(rf"\b{name}\b", reference)) == []
