"""Free text as numbers: a hash of each word. Models depend on these, so they must not change."""

import unicodedata
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lit_d2l.data.tables.cells import Cells
from lit_d2l.data.tables.limits import MAX_WORDS

#: Scripts that put no spaces between their words.
UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
#: Each such letter counts as a word, and so does each mark of punctuation and each emoji.
_STANDS_ALONE = rf"[^\p{{L}}\p{{M}}\p{{N}} ]|{UNSPACED}"
_LETTERS_READ = 16 * MAX_WORDS
#: For a program that fills an exported model's input.
WORDS_DESCRIBED = {
    "steps": f"Take the first {_LETTERS_READ} characters, normalise them to NFKC and fold their case. Put "
    "spaces around each match of stands_alone, and split at white space. NAME:N is the CRC-32 of word N in "
    "UTF-8, counting from 0. It is 0 past the last word, and throughout a missing cell.",
    "stands_alone": _STANDS_ALONE,
}
#: Every row is as wide as the longest, so the few longest are cut, and long tables get narrower rows.
_WHOLE_SHARE, _WORDS_HELD, _FEWEST_WORDS = 0.99, 2**26, 64
_BLOCK = 4096


def words_to_keep(cells: Cells) -> int:
    """How many words of each cell a column like this one needs."""
    counts = pc.list_value_length(_split(cells.sample, MAX_WORDS)).to_numpy()
    most = max(_WORDS_HELD // len(cells.rows), _FEWEST_WORDS)
    return min(int(np.quantile(counts, _WHOLE_SHARE, method="higher")), most) if len(counts) else 1


def read_words(cells: Cells, width: int) -> np.ndarray:
    """`(width, rows)`: the CRC-32 of each of a cell's first words, and then zeros."""
    texts, index = cells.distinct
    hashes = np.zeros((len(texts), width), np.uint32)
    for start in range(0, len(texts), _BLOCK):
        split = _split(["" if cells.is_missing(t) else t for t in texts[start : start + _BLOCK]], width)
        words = split.flatten().dictionary_encode()
        distinct = np.array([zlib.crc32(word.encode()) for word in words.dictionary.to_pylist()], np.uint32)
        is_word = np.arange(width) < pc.list_value_length(split).to_numpy()[:, None]
        hashes[start : start + _BLOCK][is_word] = distinct[words.indices.to_numpy()]
    return hashes[index].T


def _split(texts: list[str], most: int) -> pa.ListArray:
    plain = (
        " ".join(unicodedata.normalize("NFKC", text[:_LETTERS_READ]).casefold().split()) for text in texts
    )
    folded = pa.array(plain, pa.string())
    spaced = pc.ascii_trim_whitespace(pc.replace_substring_regex(folded, _STANDS_ALONE, r" \0 "))
    return pc.list_slice(pc.ascii_split_whitespace(spaced), 0, most)
