"""The command that runs a run again."""

import shlex
from pathlib import Path


def command_for(words: str, config: Path) -> str:
    """`words` is what follows `lit-d2l`, such as "cv" or "study capacity". It writes a new run folder."""
    return shlex.join(["lit-d2l", *words.split(), "--config", str(config.absolute())])
