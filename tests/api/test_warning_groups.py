"""People see one line for each kind of warning, and programs still get one for each tensor."""

import numpy as np
import pytest

from harness.files import pack, tar, weights
from harness.server import warnings_of
from quantd.errors import QuantdWarning, warn
from support import seeded
from support.cli import quantd

# No row is a multiple of the K-quants' block size, 256.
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
    assert group["detail"] == (
        "they use a larger type (+508 bytes), because their rows are not a multiple of 256"
    )
    assert [tensor["scheme"] for tensor in job["tensors"]] == ["q5_0"] * 7 + ["q8_0"]


def test_fallbacks_from_blocks_of_several_sizes_name_none_of_them(server):
    rules = '[{"match": "w0", "scheme": "q1_0"}]'
    [group] = server.job(MODEL, format="gguf", scheme="q4_k", rules=rules)["warning_groups"]
    assert group["count"] == 8 and group["detail"].endswith("not a multiple of the block size")


@pytest.mark.parametrize("symmetric, bytes_in_a_group", [(True, 2), (False, 2.5)])
def test_smaller_groups_cost_their_added_scales(server, symmetric, bytes_in_a_group):
    """A row has three groups of 64 for two of 128. A scale is bf16, and a zero point int4."""
    folder = tar(seeded.folder("Llama", width=192))
    job = server.job(folder, format="compressed-tensors", scheme="int4", symmetric=symmetric)
    [group] = job["warning_groups"]
    rows = sum(tensor["shape"][0] for tensor in job["tensors"] if tensor["scheme"] == "int4")
    assert group["extra_bytes"] == rows * bytes_in_a_group
    assert group["detail"].endswith(f"the group size is 64 (+{group['extra_bytes']} bytes)")


def test_warnings_from_the_run_are_grouped_and_the_worst_is_named(server):
    spiked = weights(4, 96)
    spiked[:, 0] = 4 * np.abs(spiked).max()
    job = server.job(MODEL | {"spiked": spiked}, scheme="int2", granularity="tensor")
    [group] = job["warning_groups"]
    worst = min(job["tensors"], key=lambda tensor: tensor["stats"]["sqnr_db"])
    assert group["code"] == "high_error" and group["count"] == len(job["warnings"]) > 1
    assert group["detail"].startswith(f"at worst, in '{worst['name']}', ")
    assert f"only {worst['stats']['sqnr_db']:.1f} dB" in group["detail"]


def test_different_things_stay_apart_and_a_clean_job_has_no_groups(server):
    job = server.job(MODEL, group_size=64, exclude="x1,x2")
    assert warnings_of(job) == ["group_size_mismatch"] * 4 + ["unmatched_pattern"] * 2
    sizes, *patterns = job["warning_groups"]
    assert sizes["count"] == 4 and "42.9% of all weights" in sizes["detail"]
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
    assert "'w0' and 7 more" in fallbacks and "(+448 bytes)" in fallbacks
    assert "'x1'" in first and "'x2'" in second
