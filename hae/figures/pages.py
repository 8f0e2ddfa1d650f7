"""Self-contained HTML pages. Every value that a template prints is escaped."""

import base64
import html
import io
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL import Image

from hae.figures.tables import heading, with_interval

if TYPE_CHECKING:
    import jinja2

SECTIONS = Path(__file__).with_name("sections.html.jinja")


def inline(content: bytes, kind: str = "image/png") -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def with_notice(page: str, text: str) -> str:
    """The page with a paragraph under its title."""
    return page.replace("</h1>", f"</h1>\n<p><b>{html.escape(text)}</b>", 1)


def with_subtitle(page: str, data: str, made: datetime) -> str:
    """The page with its data's name and its local date, in its heading and in the window's title."""
    subtitle = html.escape(f"{data}, {made.astimezone():%Y-%m-%d}")
    return page.replace("</title>", f" · {subtitle}</title>", 1).replace("</h1>", f" <small>{subtitle}</small></h1>", 1)


def _width(picture: bytes) -> int:
    return Image.open(io.BytesIO(picture)).width


@cache
def load_template(template: Path) -> "jinja2.Template":
    """A template can include `pages.css.jinja`, the shared style."""
    import jinja2

    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader([template.parent, Path(__file__).parent]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters.update(inline=inline, width=_width)
    return templates.get_template(template.name)


def render(template: Path, **values: Any) -> str:
    return load_template(template).render(heading=heading, with_interval=with_interval, **values)
