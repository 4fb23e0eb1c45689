"""A tiny Llama, through quantd and through llama.cpp's own tools."""

import subprocess

import gguf
import pytest

from support.files import weights

WIDTH, HIDDEN, TOKENS = 64, 128, 259


@pytest.fixture(scope="module")
def model(root):
    writer = gguf.GGUFWriter(root / "tiny.gguf", "llama")
    writer.add_context_length(128)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(HIDDEN)
    writer.add_block_count(1)
    writer.add_head_count(2)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))])
    writer.add_token_types([2, 3, 3] + [6] * 256)
    shapes = {f"blk.0.attn_{part}": (WIDTH, WIDTH) for part in ("q", "k", "v", "output")}
    shapes |= {
        "blk.0.ffn_gate": (HIDDEN, WIDTH),
        "blk.0.ffn_up": (HIDDEN, WIDTH),
        "blk.0.ffn_down": (WIDTH, HIDDEN),
    }
    shapes |= {"token_embd": (TOKENS, WIDTH), "output": (TOKENS, WIDTH)}
    for seed, (name, shape) in enumerate(shapes.items()):
        writer.add_tensor(f"{name}.weight", (5 * weights(*shape, seed=seed)).astype("f2"))
    for name in "output_norm", "blk.0.attn_norm", "blk.0.ffn_norm":
        writer.add_tensor(f"{name}.weight", 1 + weights(WIDTH))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return root / "tiny.gguf"


def run(*command):
    done = subprocess.run(
        map(str, command), capture_output=True, text=True, errors="replace", timeout=300
    )
    assert done.returncode == 0, done.stderr


def tensors_of(path):
    return {
        t.name: (t.tensor_type, t.shape.tolist(), t.data.tobytes())
        for t in gguf.GGUFReader(path).tensors
    }


@pytest.mark.parametrize("scheme", ["q8_0", "q4_0", "q4_1", "q5_0", "q5_1"])
def test_llama_cpp_runs_our_model_as_it_runs_its_own(server, model, tmp_path, scheme):
    ours, theirs, text = tmp_path / "ours.gguf", tmp_path / "theirs.gguf", tmp_path / "text"
    ours.write_bytes(server.blob(b"", source=f"file://{model}", scheme=scheme))
    run("llama-quantize", "--pure", model, theirs, scheme)
    assert tensors_of(ours) == tensors_of(theirs)
    text.write_text("The quick brown fox. " * 10)
    for path in ours, theirs:
        run(
            "llama-perplexity",
            "-m",
            path,
            "-f",
            text,
            "-c",
            64,
            "--save-all-logits",
            f"{path}.logits",
        )
    logits = (tmp_path / "ours.gguf.logits").read_bytes()
    assert len(logits) > 100 * TOKENS and logits == (tmp_path / "theirs.gguf.logits").read_bytes()


def test_both_forms_that_llama_imatrix_writes_give_the_same_model(server, model, root):
    (root / "text").write_text("The quick brown fox. " * 10)
    options, blobs = {"source": f"file://{model}", "scheme": "q4_0", "method": "mse"}, []
    for form in "gguf", "dat":
        path = root / f"llama-imatrix.{form}"
        run(
            "llama-imatrix",
            "-m",
            model,
            "-f",
            root / "text",
            "-c",
            64,
            "-o",
            path,
            "--output-format",
            form,
        )
        job = server.job(b"", importance=f"file://{path}", **options)
        assert {warning["tensor"] for warning in job["warnings"]} == {
            "token_embd.weight",
            "output.weight",
        }
        blobs.append(server.result(job))
    assert blobs[0] == blobs[1] != server.blob(b"", **options)
