"""The links in the manual lead somewhere, in the source and as it is installed."""

import re
import subprocess

import pytest

from daemons import BUILD, SOURCE


@pytest.fixture(params=["source", "installed"])
def root(request, tmp_path):
    if request.param == "source":
        return SOURCE
    subprocess.run(["cmake", "--install", BUILD, "--prefix", tmp_path, "--component", "daemon"], check=True)
    return tmp_path / "share/doc/jm"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def is_broken(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return not target.exists() or (anchor and anchor not in anchors(target))


def test_every_link_works(root):
    pages = [root / "README.md", root / "CHANGELOG.md", *root.glob("docs/*.md")]
    links = [(page, link) for page in pages for link in re.findall(r"\]\(([^):]+)\)", page.read_text())]
    assert len(links) > len(pages) > 2
    assert [(page.name, link) for page, link in links if is_broken(page, link)] == []
