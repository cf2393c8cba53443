"""Links between pages, and the repository's files that the manual names, exist."""

import os
import re

import pytest

from docs.pages import MANUAL, PAGES, ROOT, sections


def anchors(page):
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in sections(PAGES.get(page, ""))]


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_to_a_file_and_a_heading(page):
    broken = []
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)(?:#([^)]*))?\)", PAGES[page]):
        target = os.path.normpath(os.path.join(os.path.dirname(page), name)) if name else page
        if not (ROOT / target).exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{name}#{anchor}")
    assert broken == []


def test_the_readme_links_to_every_page():
    assert [page for page in PAGES if page != "README.md" and f"]({page})" not in PAGES["README.md"]] == []


def test_every_path_that_the_manual_names_exists():
    manual = "\n".join(PAGES[page] for page in MANUAL)
    paths = re.findall(r"(?<![\w/])(?:bench|dashboards|deploy|tests)/[\w./-]*\w", manual)
    assert "deploy/Dockerfile" in paths
    assert [path for path in paths if not (ROOT / path).exists()] == []
