"""A page, as a part of a notebook's."""

import re

_SCOPE = ".lit-d2l"
#: MathJax 2 and 3 would typeset a column called `$ per $`.
_CLASSES = "lit-d2l tex2jax_ignore mathjax_ignore"
#: Jupyter styles every table in an output, in the colours of a theme that may be dark.
_RESET = """table { color: inherit !important; table-layout: auto !important; margin-left: 0 !important; }
tr { background: none !important; }"""


def embedded(page: str) -> str:
    """Its content, with no id and with styles that reach nothing else. Users' text holds no `<` or `"`."""
    style, content = (page.partition(f"<{tag}>")[2].partition(f"</{tag}>")[0] for tag in ("style", "main"))
    style = re.sub(r"(?m)^([^{}@\n]+)\{", lambda rule: f"{_scoped(rule[1])} {{", f"{style}\n{_RESET}")
    content = re.sub(r' id="[^"]*"', "", content)
    return f'<div class="{_CLASSES}"><style>{style}</style><main>{content}</main></div>'


def _scoped(selectors: str) -> str:
    own = (selector.strip() for selector in selectors.split(","))
    return ", ".join(_SCOPE if each in (":root", "body") else f"{_SCOPE} {each}" for each in own)
