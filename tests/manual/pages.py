"""Reads the examples of the manual, and those that release 0.1.0 had."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def blocks(page, language=r"\S+"):
    pattern = rf"^```{language}\n(.*?)^```"
    return re.findall(pattern, (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


def editions(*pages):
    """The pages, and each one's released edition if that has an example that it no longer has."""
    found = list(pages)
    for page in pages:
        released = f"tests/released/{page}"
        if (ROOT / released).exists() and not set(blocks(released)) <= set(blocks(page)):
            found.append(released)
    return found
