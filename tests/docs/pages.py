"""Read the Markdown pages: their sections, code blocks and sample sessions."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = {
    str(path.relative_to(ROOT)): path.read_text() for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
}
# The other pages are for developers, and their figures come from the benchmarks.
MANUAL = [name for name in PAGES if name == "README.md" or (name.startswith("docs/") and name != "docs/performance.md")]


class Sample(NamedTuple):
    command: str
    output: str

    def __str__(self):
        return f"$ {self.command}\n{self.output}"


def code_blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def without_code_blocks(text):
    return re.sub(r"^```.*?^```", "", text, flags=re.DOTALL | re.MULTILINE)


def samples(text):
    """Each `$ command` line of the `console` blocks, with the lines that follow it."""
    return [
        Sample(*found)
        for block in code_blocks(text, "console")
        for found in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE)
    ]


def sections(text):
    """The text under each heading, up to the next heading of any level."""
    parts = re.split(r"^#+ (.*)\n", without_code_blocks(text), flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))
