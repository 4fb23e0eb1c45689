"""Writes the tables of lib/codecs/codebooks/codebook.h, from libggml's decoding of every index.

build/peers/bin/python scripts/write_codebooks.py && make format
"""

import ctypes
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import combinations, count, groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

ONE = np.float16(1).tobytes()
WORDS_HEAD = """\
/* The codebooks of ggml's IQ types, which are part of the GGUF format. They are the work of the
 * ggml authors (MIT licence). scripts/write_codebooks.py writes this file. */
#include "codecs/codebooks/codebook.h"
"""
PLANS_HEAD = """\
/* How to search each codebook. scripts/write_codebooks.py writes this file. */
#include "codecs/codebooks/codebook.h"
"""
ROW_END, PART_END = 512, 528


class Book(NamedTuple):
    name: str
    length: int
    width: int
    size: int  # of a block, in bytes
    # The bytes after d that give the block's first vector this index, by their offsets.
    place: Callable[[int], dict[int, int]]


BOOKS = [
    Book("iq1_s", 2048, 8, 50, lambda index: {2: index & 255, 34: index >> 8}),
    Book("iq2_xxs", 256, 8, 66, lambda index: {2: index}),
    Book("iq2_xs", 512, 8, 74, lambda index: {2: index & 255, 3: index >> 8}),
    Book("iq2_s", 1024, 8, 82, lambda index: {2: index & 255, 66: index >> 8}),
    Book("iq3_xxs", 256, 4, 98, lambda index: {2: index}),
    Book("iq3_s", 512, 4, 110, lambda index: {2: index & 255, 66: index >> 8}),
]


def decode(book: Book) -> Any:
    """The words' values, [length, width], with d at 1 and k at 0."""
    ggml = ctypes.CDLL(str(Path(sys.prefix) / "lib" / "libggml-base.so"))
    blocks, values = np.zeros((book.length, book.size), "u1"), np.empty((book.length, 256), "f4")
    blocks[:, :2] = list(ONE)
    for index, block in enumerate(blocks):
        for offset, byte in book.place(index).items():
            block[offset] = byte
    pointers = (ctypes.c_void_p(x.ctypes.data) for x in (blocks, values))
    getattr(ggml, f"dequantize_row_{book.name}")(*pointers, ctypes.c_int64(values.size))
    return values[:, : book.width] - (0.125 if book.name == "iq1_s" else 0)  # less its shift


def share_pairs(rows: Collection[set[int]], first: int) -> Iterator[tuple[int, int]]:
    """Makes a new term of the two that most rows have, and so on: Paar's method for circuits."""
    for term in count(first):
        pairs = Counter(pair for row in rows for pair in combinations(sorted(row), 2))
        [(pair, sharers)] = pairs.most_common(1)
        if sharers < 3:
            return
        for row in rows:
            if row.issuperset(pair):
                row ^= {*pair, term}
        yield pair


def plan_for(digits: Any, levels: int) -> tuple[list[int], list[int]]:
    """The `pairs` and the `steps` of a qd_search_plan."""
    size = digits.shape[1] // 4
    forms, rows = levels**size, defaultdict(set)
    for first, second, third, fourth in digits.reshape(-1, 4, size) @ levels ** np.arange(size):
        rows[fourth, third].add(first + forms * second)
    pairs, steps = [term for pair in share_pairs(rows.values(), forms**2) for term in pair], []
    for fourth, part in groupby(sorted(rows), lambda row: row[0]):
        for row in part:
            steps += [*sorted(rows[row]), ROW_END + row[1]]
        steps.append(PART_END + fourth)
    assert max(pairs) < ROW_END
    return pairs, steps


def listed(items: Iterable[Any], form: str = "{}") -> str:
    return "{" + ", ".join(map(form.format, items)) + "}"


def main() -> None:
    words, plans = WORDS_HEAD, PLANS_HEAD
    for book in BOOKS:
        name, values = book.name, decode(book)
        levels = np.unique(values)
        digits = np.searchsorted(levels, values)
        packed = (digits << {8: 2, 4: 3}[book.width] * np.arange(book.width)).sum(1)
        assert len(levels) == {8: 3, 4: 8}[book.width] and len(set(packed)) == book.length
        pairs, steps = plan_for(digits, len(levels))
        words += f"\nconst uint16_t qd_{name}_words[{book.length}] = {listed(packed, '{:#06x}')};\n"
        plans += (
            f"\nstatic const uint16_t {name}_pairs[] = {listed(pairs)};"
            f"\nstatic const uint16_t {name}_steps[] = {listed(steps)};"
            f"\nstatic const qd_search_plan {name}_plan = {{{book.width}, {listed(levels, '{}f')},"
            f" {name}_pairs, {name}_steps, {len(pairs) // 2}, {len(steps)}}};\n"
        )
    Path("lib/codecs/codebooks/codebook_words.c").write_text(words)
    Path("lib/codecs/codebooks/codebook_plans.h").write_text(plans)


if __name__ == "__main__":
    main()
