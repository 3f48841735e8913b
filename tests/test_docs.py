import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("[!.]*/**/*.md")])
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def read_prose(page):
    return CODE_BLOCK.sub("", page.read_text("utf-8"))


def read_python_blocks(page):
    blocks = CODE_BLOCK.findall(page.read_text("utf-8"))
    return [source for language, source in blocks if language == "python"]


def find_anchors(page):
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def is_valid_link(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in find_anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_and_anchors_resolve(page):
    links = re.findall(r"\]\((?!\w+:)([^)\s]+)\)", read_prose(page))
    assert [link for link in links if not is_valid_link(page, link)] == []


@pytest.mark.usefixtures("quick_compilation")
@pytest.mark.parametrize("page", list(filter(read_python_blocks, PAGES)), ids=lambda p: p.name)
def test_python_blocks_run_without_exceptions(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for index, source in enumerate(read_python_blocks(page)):
        exec(compile(source, f"{page.name}, block {index}", "exec"), namespace)
