"""What all kinds of text file share: their encoding, their first lines, and rows that Python has split."""

import io
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pyarrow as pa
from charset_normalizer import from_bytes

from lit_d2l.data.tables.reader import Request

HEAD_BYTES = 4 << 20
_BATCH_CELLS = 500_000


@dataclass(frozen=True)
class TextFile:
    path: Path
    encoding: str
    start: bytes

    @classmethod
    def of(cls, path: Path, request: Request) -> "TextFile":
        with pa.input_stream(path) as stream:
            start = stream.read(HEAD_BYTES)
        if len(start) == HEAD_BYTES:  # cut between characters, in UTF-16 too
            start = start[: (max(start.rfind(b"\n"), start.rfind(b"\r")) + 1) & ~1] or start
        return cls(path, _encoding(start, request), start)

    @property
    def expected_rows(self) -> int:
        lines = self.start.count(b"\n") or self.start.count(b"\r")
        return self.path.stat().st_size * lines // len(self.start)

    def notes(self) -> list[str]:
        is_guess = self.encoding == "cp1252"
        return [f"read as {self.encoding}; if letters look wrong, set --data.encoding"] if is_guess else []

    def first_lines(self) -> Iterator[str]:
        return self._decoded(io.BytesIO(self.start))

    def lines(self) -> Generator[str]:
        return self._decoded(pa.input_stream(self.path))

    def _decoded(self, stream: io.BytesIO) -> Generator[str]:
        with io.TextIOWrapper(stream, self.encoding, newline="") as lines:
            yield lines.readline().removeprefix("\ufeff")
            yield from lines


def in_batches(rows: Iterable[Sequence[str | None]], width: int) -> Iterator[pa.RecordBatch]:
    rows = iter(rows)
    while some := list(islice(rows, _BATCH_CELLS // width + 1)):
        columns = [
            pa.array([cell or None for cell in cells], pa.string()) for cells in zip(*some, strict=True)
        ]
        yield pa.record_batch(columns, names=list(map(str, range(width))))


def _encoding(start: bytes, request: Request) -> str:
    if request.encoding and request.training:
        return request.encoding
    candidates = ["utf_8", "utf_16", "utf_32", request.encoding or "cp1252"]
    # Only decoding counts here: the library's own ranking takes "−5" in UTF-8 for Windows text.
    matches = from_bytes(start, steps=1, threshold=10, cp_isolation=candidates, preemptive_behaviour=False)
    if not matches:
        raise UnicodeError
    return min(matches, key=lambda match: match.encoding != "utf_8").encoding
