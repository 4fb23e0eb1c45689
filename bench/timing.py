"""Races between contenders, and the tables that they make."""

import ctypes
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache

import numpy as np

from bench.library import Array

Contender = Callable[[], object]
READER = ctypes.CDLL("build/libread.so")


def aligned(size: int) -> Array:
    """Bytes that start on a cache line, as a tensor's do in PyTorch, with their pages in place."""
    room = np.ones(size + 64, np.uint8)
    return room[-room.ctypes.data % 64 :][:size]


def placed(x: Array) -> Array:
    copy = aligned(x.nbytes).view(x.dtype).reshape(x.shape)
    copy[...] = x
    return copy


@cache
def standard_tensor() -> Array:
    return placed((np.random.default_rng(0).standard_t(6, (4096, 4096)) * 0.02).astype("f4"))


@cache
def output() -> Array:
    return aligned(80 << 20)


def read(x: Array) -> None:
    READER.read_all(ctypes.c_void_p(x.ctypes.data), ctypes.c_size_t(x.nbytes // 8))


def move(x: Array, shrink: int) -> None:
    """Reads x, and writes a byte for every `shrink` of its own."""
    source, target = (ctypes.c_void_p(each.ctypes.data) for each in (x, output()))
    READER.move_all(source, ctypes.c_size_t(x.nbytes // 8), target, ctypes.c_size_t(shrink))


@cache
def ballast() -> Array:
    return aligned(256 << 20)


def race(contenders: Mapping[str, Contender], rounds: int = 9) -> dict[str, float]:
    """Each one's best seconds. They take turns, and each turn starts with cold caches."""
    best = dict.fromkeys(contenders, float("inf"))
    for _ in range(rounds):
        for name, contender in contenders.items():
            read(ballast())
            start = time.perf_counter()
            contender()
            best[name] = min(best[name], time.perf_counter() - start)
    return best


def print_table(title: str, heads: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"\n{title}\n")
    for row in [heads, ["---"] * len(heads)]:
        print("|", " | ".join(row), "|")
    for row in rows:
        print("|", " | ".join(row), "|", flush=True)
