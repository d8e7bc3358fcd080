"""Reads the manual's Markdown: its pages, code blocks, links and anchors."""

import re
from collections import Counter
from dataclasses import dataclass

from support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md",
         *sorted((ROOT / "docs").rglob("*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


@dataclass
class Block:
    place: str
    language: str
    text: str


def blocks(page):
    text = page.read_text()
    return [Block(f"{page.relative_to(ROOT)}:{len(text[:found.start(2)].splitlines())}", *found.groups())
            for found in FENCED.finditer(text)]


def prose(page):
    return FENCED.sub("", page.read_text())


def links(page):
    return re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))


def anchors(page):
    """The names that GitHub gives the headings. A repeated one is numbered."""
    counts = Counter(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
                     for heading in re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE))
    return {f"{name}-{repeat}" if repeat else name for name in counts for repeat in range(counts[name])}
