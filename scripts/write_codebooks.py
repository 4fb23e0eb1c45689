"""Writes lib/codecs/codebook_words.c, by having libggml decode every index of each codebook.

build/peers/bin/python scripts/write_codebooks.py && make format
"""

import ctypes
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

ONE = np.float16(1).tobytes()
HEAD = """\
/* The codebooks of ggml's IQ types, which are part of the GGUF format. They are the work of the
 * ggml authors (MIT licence). scripts/write_codebooks.py writes this file. */
#include "codecs/codebook.h"
"""


class Book(NamedTuple):
    name: str
    count: int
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


def words_of(book: Book) -> list[int]:
    ggml = ctypes.CDLL(str(Path(sys.prefix) / "lib" / "libggml-base.so"))
    blocks, values = np.zeros((book.count, book.size), "u1"), np.empty((book.count, 256), "f4")
    blocks[:, :2] = list(ONE)
    for index, block in enumerate(blocks):
        for offset, byte in book.place(index).items():
            block[offset] = byte
    pointers = (ctypes.c_void_p(x.ctypes.data) for x in (blocks, values))
    getattr(ggml, f"dequantize_row_{book.name}")(*pointers, ctypes.c_int64(values.size))
    vectors = values[:, : book.width]
    digits, bits = np.searchsorted(np.unique(vectors), vectors), {8: 2, 4: 3}[book.width]
    words = (digits << bits * np.arange(book.width)).sum(1)
    assert digits.max() < 1 << bits and len(set(words)) == book.count
    return [int(word) for word in words]


def main() -> None:
    tables = (
        f"\nconst uint16_t qd_{book.name}_words[{book.count}] = "
        f"{{{', '.join(f'0x{word:04x}' for word in words_of(book))}}};\n"
        for book in BOOKS
    )
    Path("lib/codecs/codebook_words.c").write_text(HEAD + "".join(tables))


if __name__ == "__main__":
    main()
