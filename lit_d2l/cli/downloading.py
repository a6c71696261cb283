"""`lit-d2l download`."""

import argparse
from collections.abc import Sequence

from lit_d2l.data import hub


def download(args: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("lit-d2l download", description="Fetch data sets into the data folder.")
    parser.add_argument("names", nargs="*", help="the files to fetch; by default all")
    parser.add_argument(
        "--data.root", dest="root", help="the folder; by default $LIT_D2L_DATA, or your cache"
    )
    options = parser.parse_args(args)
    for path in hub.download(options.names, options.root):
        print(path)
