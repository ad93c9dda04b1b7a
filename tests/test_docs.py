import re
from pathlib import Path

import pytest

from tests.support.acl import INFO_RULES, LEAST_ACL, SEMAPHORE_RULES
from tests.support.programs import run_program

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples_in(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def anchors_in(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*filter(examples_in, PAGES)], ids=lambda page: page.name)
def test_the_examples_run(server, page):
    source = "\n".join([*examples_in(page), "print('reached the end')"])
    assert run_program(source, server.url).endswith("reached the end")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_in(target), f"{path}#{anchor}"


def test_the_documented_acl_is_the_tested_one():
    page = " ".join((ROOT / "docs/deployment.md").read_text().split())
    assert LEAST_ACL in page and SEMAPHORE_RULES in page and INFO_RULES in page
