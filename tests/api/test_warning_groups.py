"""People see one line for each kind of warning, and programs still get one for each tensor."""

import numpy as np
import pytest

from harness.files import pack, weights
from harness.server import warnings_of
from quantd.errors import QuantdWarning, warn
from support.cli import quantd

# No row is a whole number of the K-quants' blocks of 256.
MODEL = {f"w{i}": weights(4, 96 + 32 * (i % 2), seed=i) for i in range(8)}
RULES = '[{"match": "w7", "scheme": "q6_k"}]'


def test_fallbacks_make_one_group_that_says_what_they_cost(server):
    job = server.job(MODEL, format="gguf", scheme="q4_k", rules=RULES)
    assert [warning["tensor"] for warning in job["warnings"]] == list(MODEL)
    [group] = job["warning_groups"]
    assert (group["code"], group["count"]) == ("scheme_fallback", 8)
    assert group["tensors"] == list(MODEL)[:5]
    # Bits per weight: q5_0 has 5.5 for q4_k's 4.5, and q8_0 has 8.5 for q6_k's 6.5625.
    extra = (4 * 384 + 3 * 512) * (5.5 - 4.5) / 8 + 512 * (8.5 - 6.5625) / 8
    assert group["extra_bytes"] == extra == 508
    assert "7 q5_0 in place of q4_k, 1 q8_0 in place of q6_k" in group["detail"]
    assert f"adds 508 bytes, or {8 * extra / job['numel']:.2f} bits per weight" in group["detail"]


def test_warnings_from_the_run_are_grouped_and_the_worst_is_named(server):
    spiked = weights(4, 96)
    spiked[:, 0] = 4 * np.abs(spiked).max()
    job = server.job(MODEL | {"spiked": spiked}, scheme="int2", granularity="tensor")
    [group] = job["warning_groups"]
    worst = min(job["tensors"], key=lambda tensor: tensor["stats"]["sqnr_db"])
    assert group["code"] == "high_error" and group["count"] == len(job["warnings"]) > 1
    assert f"'{worst['name']}', at {worst['stats']['sqnr_db']:.1f} dB" in group["detail"]


def test_different_things_stay_apart_and_a_clean_job_has_no_groups(server):
    job = server.job(MODEL, group_size=64, exclude="x1,x2")
    assert warnings_of(job) == ["group_size_mismatch"] * 4 + ["unmatched_pattern"] * 2
    sizes, *patterns = job["warning_groups"]
    assert sizes["count"] == 4 and "42.9% of all values" in sizes["detail"]
    assert [(g["tensors"], g["detail"]) for g in patterns] == [
        ([], warning["detail"]) for warning in job["warnings"][4:]
    ]
    assert server.job(MODEL)["warning_groups"] == []


def test_the_command_prints_a_line_for_each_group(tmp_path):
    (tmp_path / "in").write_bytes(pack(MODEL))
    words = "--scheme", "q4_k", "--rules", RULES, "--exclude", "x", "--quiet"
    done = quantd("quantize", tmp_path / "in", "-o", tmp_path / "out.gguf", *words)
    fallbacks, unmatched = done.stderr.splitlines()
    assert fallbacks.startswith("quantd: warning: 8 tensors (w0, w1, w2, w3, w4 and 3 more): ")
    assert "508 bytes" in fallbacks and fallbacks.endswith("[scheme_fallback]")
    assert unmatched.endswith("[unmatched_pattern]")


def test_python_warns_once_for_each_kind(server):
    job = server.job(MODEL, format="gguf", scheme="q4_k", exclude="x1,x2")
    with pytest.warns(QuantdWarning) as caught:
        warn(job)
    fallbacks, first, second = (str(each.message) for each in caught)
    assert "'w0' and 7 more" in fallbacks and "bits per weight" in fallbacks
    assert "'x1'" in first and "'x2'" in second
