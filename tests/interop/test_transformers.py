"""Tiny models go out as compressed-tensors, and transformers loads them."""

import pytest
import safetensors.torch
import torch
import transformers

from harness.files import untar
from harness.server import ok

SIZES = {
    "vocab_size": 100,
    "hidden_size": 128,
    "intermediate_size": 320,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}
MIXED = [
    {"match": "lm_head.*", "scheme": "int8"},
    {"match": "*.o_proj.*", "scheme": "fp8_e4m3"},
    {"match": "*.0.mlp.*", "scheme": "keep"},
]


@pytest.mark.parametrize(
    "kind, dtype, tied, options",
    [
        ("llama", torch.bfloat16, True, {"scheme": "int8"}),
        ("llama", torch.bfloat16, False, {"scheme": "int4"}),
        ("llama", torch.float16, False, {"scheme": "int4", "group_size": 32, "method": "mse"}),
        ("llama", torch.float32, False, {"scheme": "int4", "rules": MIXED}),
        ("qwen2", torch.bfloat16, False, {"scheme": "fp8_e4m3"}),
        ("qwen3", torch.float16, True, {"scheme": "fp8_e4m3", "granularity": "tensor"}),
        ("mistral", torch.float32, False, {"scheme": "int8", "granularity": "tensor"}),
    ],
)
def test_transformers_loads_the_folder_as_dequantize_decodes_it(
    server, tmp_path, kind, dtype, tied, options
):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, tie_word_embeddings=tied, **SIZES)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()
    model.save_pretrained(tmp_path / "in", max_shard_size="200KB")
    named = {path.name: path.read_bytes() for path in (tmp_path / "in").iterdir()}
    assert "model.safetensors.index.json" in named
    job = ok(server.send_files(named, format="compressed-tensors", **options)).json()
    for name, data in untar(server.result(job)).items():
        (tmp_path / name).write_bytes(data)

    loaded, report = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path, output_loading_info=True
    )
    assert not any(report.values()), report
    tokens = torch.arange(40).reshape(2, 20)
    with torch.no_grad():
        original, ours = model(tokens).logits, loaded(tokens).logits
        decoded = safetensors.torch.load(
            server.blob(b"", "/dequantize", source=f"job://{job['id']}")
        )
        assert model.load_state_dict(decoded, strict=False) == (["lm_head.weight"] * tied, [])
        assert torch.equal(ours, model(tokens).logits)
    assert 0 < (ours - original).float().norm() < 0.3 * original.float().norm()
