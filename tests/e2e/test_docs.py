"""What the manual links to and names must exist."""

import re

import pytest
from harness import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
SOURCE_FOLDERS = {path.name for path in ROOT.iterdir() if path.is_dir()} - {"build"}
FENCED_CODE = re.compile(r"^```.*?^```", re.DOTALL | re.MULTILINE)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    return FENCED_CODE.sub("", page.read_text())


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    return target.exists() and (not anchor or anchor in anchors(target))


@each_page
def test_every_relative_link_leads_to_a_file_and_heading(page):
    links = re.findall(r"\]\((?!\w+:)([^)]+)\)", prose(page))
    assert [link for link in links if not resolves(page, link)] == []


@each_page
def test_every_source_path_exists(page):
    """A path starts at the repository's root, and may hold wildcards."""
    paths = re.findall(r"(?<![\w/.~$-])[\w.]+/[\w./*-]*(?<!\.)", page.read_text())
    sources = [
        path
        for path in paths
        if path.split("/")[0] in SOURCE_FOLDERS or path.endswith((".cpp", ".h", ".py", ".*"))
    ]
    assert [path for path in sources if not any(ROOT.glob(path.rstrip("/")))] == []


def test_the_readme_links_to_every_page():
    linked = set(re.findall(r"\]\(docs/([\w-]+\.md)", prose(ROOT / "README.md")))
    assert linked == {page.name for page in ROOT.glob("docs/*.md")}
