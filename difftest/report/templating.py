"""The Jinja environment. A page extends `base.html.jinja`, which inlines `style.css`."""

from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from difftest.report import figures, problems, words


@cache
def environment() -> Environment:
    made = Environment(
        loader=PackageLoader("difftest.report"),
        autoescape=select_autoescape(disabled_extensions=("h.jinja",), default=True),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    made.globals.update(words=words, figures=figures, problems=problems)
    made.filters["thousands"] = "{:,}".format
    return made
