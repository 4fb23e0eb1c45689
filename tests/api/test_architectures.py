"""The architectures that are more than a Llama. tests/interop holds them to transformers."""

import signal

import numpy as np
import pytest

from harness.files import tar, unpack
from harness.server import ok, refused, until
from support import seeded, smallest
from support.forward import ids_for, quality, send
from support.reshaped import mixtral, reshaped

IDS = ids_for(3000)
ON_TEXT = {"format": "gguf", "scheme": "q4_0", "tokens": 512, "context": 64}


def gemma(**settings):
    def change(name, x):
        more = "post_attention_layernorm" in name
        norms = [name.replace("post_attention", f"{end}_feedforward") for end in ("pre", "post")]
        return [(each, x) for each in [name, *norms * more] if "lm_head" not in name]

    return reshaped(
        "Gemma2",
        change,
        **{"query_pre_attn_scalar": 16, "sliding_window": 8, "tie_word_embeddings": True}
        | settings,
    )


@pytest.mark.parametrize("folder", [mixtral(), gemma()], ids=["experts", "gemma"])
@pytest.mark.parametrize(
    "options", [{}, {"rounding": "nearest"}, {"scheme": "auto", "target_bpw": 8}]
)
def test_with_text_the_bytes_are_the_same_everywhere(isa_servers, folder, options):
    small = ON_TEXT | {"tokens": 128, "response": "blob"} | options
    assert len({ok(send(each, folder, IDS, **small)).content for each in isa_servers}) == 1


@pytest.mark.parametrize("kind", smallest.DECODERS)
def test_every_decoder_runs_alike_from_its_folder_and_its_gguf(server, kind):
    folder, ids = smallest.folder(kind), ids_for(80, vocabulary=6)
    exact = server.blob(tar(folder), format="gguf", scheme="f32")
    job = ok(send(server, folder, ids, format="gguf", scheme="bf16", context=16, tokens=32)).json()
    of_folder, of_gguf = (
        quality(server, original, server.result(job), ids, context=16)["perplexity"]
        for original in (folder, {"model.gguf": exact})
    )
    assert of_folder == of_gguf
    assert quality(server, folder, exact, ids, context=16)["kl_divergence"] < 1e-9


@pytest.mark.parametrize("rounding", ["corrected", "nearest"])
def test_experts_that_the_text_never_reaches_are_rounded_and_counted(server, rounding):
    """With a router of zeros, every token goes to the first two."""
    job = ok(send(server, mixtral(router_rank=0), IDS, rounding=rounding, **ON_TEXT)).json()
    assert job["quality"]["experts"] == {"count": 8, "rare": 4, "unreached": 4}
    assert "4 of the 8 experts" in job["warnings"][-1]["detail"]
    decoded = unpack(server.blob(server.result(job), "/dequantize"))["blk.1.ffn_up_exps.weight"]
    original = unpack(mixtral()["model.safetensors"])
    unreached = original["model.layers.1.block_sparse_moe.experts.3.w3.weight"]
    assert np.linalg.norm(decoded[3] - unreached) < 0.12 * np.linalg.norm(unreached)


def test_text_corrects_the_rounding_of_stacked_experts(server):
    options = {"format": "gguf", "scheme": "f32", "rules": [{"match": "*_exps*", "scheme": "q4_0"}]}
    jobs = (
        send(server, mixtral(), IDS, **ON_TEXT | options, rounding=each)
        for each in ("corrected", "nearest")
    )
    corrected, nearest = (
        quality(server, mixtral(), server.result(ok(job).json()), IDS, context=64)["kl_divergence"]
        for job in jobs
    )
    assert corrected < 0.8 * nearest


@pytest.mark.not_on("cluster", reason="another replica may take the job, and so starts it anew")
def test_a_killed_job_with_experts_goes_on_to_the_same_result(server, start):
    folder, slow = mixtral(num_hidden_layers=3), ("--isa", "scalar", "--threads", 1)
    whole, first = ok(send(server, folder, IDS, **ON_TEXT)).json(), start(*slow)
    job = ok(send(first, folder, IDS, async_=True, **ON_TEXT)).json()

    def has_passed_a_layer():
        now = first.get(f"/jobs/{job['id']}").json()
        return now["finished_at"] or now["progress"].get("layer")

    until(has_passed_a_layer)
    first.stop(signal.SIGKILL)
    job = (second := start()).finished(job)
    assert second.result(job) == server.result(whole) and job["quality"] == whole["quality"]


@pytest.mark.parametrize(
    "folder, status, code, cause",
    [
        (mixtral(without="experts.2.w3"), 400, "malformed_file", "experts.2.w3"),
        (mixtral(num_local_experts=3), 422, "dimension_mismatch", "gate.weight"),
        (mixtral(intermediate_size=64, num_experts_per_tok=5), 400, "malformed_file", "experts"),
        (gemma(query_pre_attn_scalar=256), 422, "unsupported_model", "query_pre_attn_scalar"),
        (gemma(layer_types=["full_attention"] * 2), 422, "unsupported_model", "layer_types"),
        (gemma(use_bidirectional_attention=True), 422, "unsupported_model", "bidirectional"),
        (gemma(hidden_activation="gelu"), 422, "unsupported_model", "hidden_activation"),
        (seeded.folder("Qwen3Moe", 64), 422, "unsupported_model", "norm_topk_prob"),
        (seeded.folder("GraniteMoeHybrid", 64), 422, "unsupported_model", "num_local_experts"),
    ],
    ids=lambda value: "" if isinstance(value, dict) else None,
)
def test_what_llama_cpp_would_run_otherwise_is_refused(server, folder, status, code, cause):
    refused(server.send(tar(folder), format="gguf", scheme="q8_0"), status, code, cause)
