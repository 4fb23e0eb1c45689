"""The client's hooks sum XᵀX where a model runs, so that quantd can round models it cannot run."""

import copy

import pytest
import safetensors.torch
import torch
import transformers

import quantd
from support import cli
from support.client import connect

IDS = torch.randint(3, 90, (3, 12), generator=torch.Generator().manual_seed(0))
LENGTHS = [12, 7, 4]
SIZES = {"vocab_size": 99, "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}


def tiny(kind, **settings):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SIZES | settings)
    auto = "AutoModelForSeq2SeqLM" if config.is_encoder_decoder else "AutoModel"
    return getattr(transformers, auto).from_config(config).eval()


def mask_of(lengths):
    return (torch.arange(IDS.shape[1]) < torch.tensor(lengths)[:, None]).long()


@pytest.mark.parametrize("kind", ["gpt2", "bert", "opt", "llama", "t5"])
def test_padding_does_not_count(kind):
    """A padded batch gives what its rows give one at a time. OPT flattens its batches."""
    model, targets = (
        tiny(kind, **{"word_embed_proj_dim": 32} if kind == "opt" else {}),
        LENGTHS[::-1],
    )
    with quantd.Products(model) as padded:
        more = {"decoder_input_ids": IDS, "decoder_attention_mask": mask_of(targets)}
        model(IDS, attention_mask=mask_of(LENGTHS), **more if kind == "t5" else {})
    with quantd.Products(model) as alone:
        for row, length, target in zip(IDS[:, None], LENGTHS, targets, strict=True):
            model(row[:, :length], **{"decoder_input_ids": row[:, :target]} if kind == "t5" else {})
    assert padded.state_dict().keys() == alone.state_dict().keys()
    for name, wanted in alone.state_dict().items():
        found, wanted = torch.as_tensor(padded.state_dict()[name]), torch.as_tensor(wanted)
        torch.testing.assert_close(found, wanted, atol=1e-3, rtol=1e-3, msg=name)


def test_the_sums_are_in_f32_and_the_hooks_go_away():
    model, x = torch.nn.Linear(4, 2), torch.randn(50, 4)
    with pytest.raises(RuntimeError), quantd.Products(model) as products, torch.autocast("cpu"):
        model(x)
        model(x.T)
    model(x)
    assert not model._forward_pre_hooks and not model._forward_hooks
    torch.testing.assert_close(products.state_dict()["weight.in_products"], x.T @ x)
    with pytest.raises(ValueError, match="no layer has had any input"):
        quantd.Products(model).state_dict()


def test_gpt2_loses_less_by_a_file_a_calibration_and_the_command_line_alike(server, tmp_path):
    name = "distilbert/distilgpt2"
    model = transformers.AutoModel.from_pretrained(name).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    ids = tokenizer(open("docs/running.md").read(), return_tensors="pt").input_ids  # noqa: SIM115
    samples, judged = ids[0, :1536].reshape(-1, 256).split([5, 1])
    with torch.no_grad(), quantd.Products(model) as products:
        model(samples)
    weights = {k: x for k, x in model.state_dict().items() if x.ndim == 2 and k.startswith("h.")}
    client, options = connect(server.url), {"scheme": "int4", "group_size": 32}

    def loss(result):
        other = copy.deepcopy(model)
        other.load_state_dict(result.dequantize(), strict=False)
        with torch.no_grad():
            return (other(judged)[0] - model(judged)[0]).square().sum()

    corrected = client.quantize(weights, importance=products, **options)
    assert loss(corrected) < 0.7 * loss(client.quantize(weights, method="mse", **options))

    calibration = client.calibration()
    calibration.add(products)
    assert client.quantize(weights, importance=calibration, **options).read() == corrected.read()
    calibration.delete()
    safetensors.torch.save_file(weights, tmp_path / "in.safetensors")
    flags = (
        "--importance",
        products.save(tmp_path / "h.safetensors"),
        "--scheme=int4",
        "--group-size=32",
    )
    cli.quantd("quantize", tmp_path / "in.safetensors", "-o", tmp_path / "out.safetensors", *flags)
    found = client.dequantize(tmp_path / "out.safetensors", framework="torch")
    torch.testing.assert_close(found, corrected.dequantize(), rtol=0, atol=0)
