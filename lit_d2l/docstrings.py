"""What a docstring says of each argument."""

import docstring_parser


def arguments_in(docstring: str | None) -> dict[str, str]:
    """Each description on one line."""
    parsed = docstring_parser.parse(docstring or "", docstring_parser.Style.GOOGLE)
    return {each.arg_name: " ".join((each.description or "").split()) for each in parsed.params}
