"""The command that runs a run again."""

import re
import shlex
import sys
from pathlib import Path


def command_for(words: str, config: Path) -> str:
    """`words` is what follows `lit-d2l`, such as "cv" or "study capacity". It writes a new run folder."""
    return f"lit-d2l {words} --config {quoted(str(config.absolute()), sys.platform)}"


def quoted(path: str, platform: str) -> str:
    """For the shells of a `sys.platform`. Only double quotes suit both cmd and PowerShell."""
    if platform != "win32":
        return shlex.quote(path)
    return path if re.fullmatch(r"[\w:\\/.-]+", path) else f'"{path}"'  # no file's name there holds a quote
