"""Self-contained HTML pages, in which users' text stays text."""

import base64
from pathlib import Path
from typing import Any

import jinja2

from seqa.errors import figure


def embedded(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def render(template: str, **values: Any) -> str:
    pages = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    pages.filters |= {"embedded": embedded, "figure": figure}
    return pages.get_template(template).render(values)


def is_ours(page: Path, kind: str) -> bool:
    return page.is_file() and f"<title>seqa {kind}".encode() in page.read_bytes()
