"""Checks the manual against the tree.

- Each link, and each path under docs/ that any file names, leads to a file and heading.
- Each block of code or console output is a quote from a file that is compiled or run. A line of
  "..." in a comment leaves lines out.
- The README lists each page.
"""

import re
import sys
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FOLDERS = [
    "cmake",
    "contrib",
    "examples",
    "include",
    "perftest",
    "scripts",
    "src",
    "tests",
    "tl",
    "tools",
]
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
GENERATED = re.compile(r"<!-- generated: .*?<!-- end of generated -->", re.DOTALL)
ELISION = re.compile(r"^ *(?:// \.\.\.|/\* \.\.\. \*/|# \.\.\.)\n", re.MULTILINE)
C_FAMILY = ("*.c", "*.cpp", "*.cu", "*.h", "*.cuh")
# The files from which each language may be quoted. Those with none are not code.
SOURCES = {
    "c": C_FAMILY,
    "cpp": C_FAMILY,
    "cuda": C_FAMILY,
    "python": ("*.py",),
    "cmake": ("CMakeLists.txt",),
    "console": ("transcripts/*",),
    "json": ("*.json",),
    "ini": ("*.tune",),
    "sh": (),
    "text": (),
}

pages = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
files = [ROOT / "CMakeLists.txt", ROOT / "pyproject.toml"] + [
    path
    for folder in FOLDERS
    for path in (ROOT / folder).rglob("*")
    if path.is_file() and "__pycache__" not in path.parts
]


@cache
def read(path):
    return path.read_text(encoding="utf-8", errors="replace")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", read(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def leads_somewhere(start, link):
    name, _, anchor = link.partition("#")
    target = start.parent / name if name else start
    return target.exists() and (not anchor or anchor in anchors(target))


def links(page):
    found = re.findall(r"\]\(([^)\s]+)\)", FENCE.sub("", read(page)))
    return [link for link in found if "://" not in link]


def unindented(text):
    return "".join(f"\n{line.strip()}" for line in text.splitlines()) + "\n"


@cache
def sources(language):
    patterns = SOURCES[language]
    return [unindented(read(path)) for path in files if any(map(path.match, patterns))]


def is_quote(code, source):
    at = 0
    for piece in map(unindented, ELISION.split(code)):
        at = source.find(piece, at)
        if at < 0:
            return False
        at += len(piece) - 1
    return True


def faults():
    for page in pages:
        for link in links(page):
            if not leads_somewhere(page, link):
                yield page, f"the link {link} leads nowhere"
        for language, code in FENCE.findall(GENERATED.sub("", read(page))):
            first = code.partition("\n")[0]
            if language not in SOURCES:
                yield page, f"mark the block `{first}` as one of {', '.join(SOURCES)}"
            elif SOURCES[language] and not any(is_quote(code, each) for each in sources(language)):
                yield page, f"the block `{first}` is in no {' or '.join(SOURCES[language])}"
    for path in files + pages:
        for pointer in re.findall(r"(?<![\w/])docs/[\w/-]+\.md(?:#[\w-]+)?", read(path)):
            if not leads_somewhere(ROOT / "README.md", pointer):
                yield path, f"there is no {pointer}"
    listed = {ROOT / link.partition("#")[0] for link in links(ROOT / "README.md")}
    for page in set(pages) - listed - {ROOT / "README.md"}:
        yield page, "the README does not link to it"


if __name__ == "__main__":
    found = [f"{path.relative_to(ROOT)}: {fault}" for path, fault in faults()]
    sys.exit("\n".join(found) or None)
