"""Which rule a tensor gets, among any number of rules."""

import ctypes
import json
import random

import numpy as np

from harness.files import pack
from harness.server import ok, refused

X = np.ones((1, 2), "f4")
SCHEMES = ["f16", "bf16", "f32", "int8", "uint8"]


def plan(server, names, globs):
    rules = [{"match": glob, "scheme": SCHEMES[i % 5]} for i, glob in enumerate(globs)]
    form = {"file": pack(dict.fromkeys(names, X)), "rules": (None, json.dumps(rules))}
    return server.post("/quantize?dry_run=1&scheme=keep", files=form)


def test_the_first_glob_that_libc_matches_wins_and_the_idle_ones_are_named(server):
    libc = ctypes.CDLL(None)

    def matches(glob, name):
        return libc.fnmatch(glob.encode(), name.encode(), 0) == 0

    draw = random.Random(0)
    pieces = [*"aab.-*?][\\", "[ab]", "[!a]", "[]a]", "[[:alpha:]]", "\\[", "\\*", "a" * 70]
    for _ in range(30):
        letters = [*"aaabb.-[]*", "a" * 70]
        names = {"".join(draw.choices(letters, k=draw.randint(1, 4))) for _ in range(60)}
        globs = ["".join(draw.choices(pieces, k=draw.randint(1, 4))) for _ in range(40)]
        job = ok(plan(server, sorted(names), globs)).json()
        for tensor in job["tensors"]:
            first = [i for i, glob in enumerate(globs) if matches(glob, tensor["name"])][:1]
            assert tensor["scheme"] == (SCHEMES[first[0] % 5] if first else "keep"), tensor["name"]
        idle = [glob for glob in globs if not any(matches(glob, name) for name in names)]
        assert [w["detail"].split("'")[1] for w in job["warnings"]] == [g[:200] for g in idle]


def test_ten_thousand_rules_each_find_their_tensor_within_the_limit_on_tries(server):
    names = [f"model.layers.{i}.mlp.weight" for i in range(10_000)]
    shapes = [
        "model.layers.{}.mlp.weight",
        "model.layers.{}.*",
        "*.{}.*",
        "model.la?ers*.{}.m[l]p*",
    ]
    for shape in shapes:
        job = ok(plan(server, names, [shape.format(i) for i in range(10_000)])).json()
        assert [t["scheme"] for t in job["tensors"]] == SCHEMES * 2000 and not job["warnings"]
    assert not ok(plan(server, names, ["*"] * 10_000)).json()["warnings"]


def test_globs_that_no_text_tells_apart_are_refused_past_the_limit(server):
    names = [f"w{i}" for i in range(10_000)]
    refused(plan(server, names, [f"[x{i}]" for i in range(10_000)]), 413, "too_large", "globs")
