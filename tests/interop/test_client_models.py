"""The Python client with transformers and PEFT models in memory."""

import copy

import peft
import pytest
import torch
import transformers
from transformers.models.llama.modeling_llama import LlamaRMSNorm

from support.client import CHATS, connect, save_chat_model

GGUF = {"format": "gguf", "scheme": "f32"}
TEXT = {"text": CHATS, "tokens": 256, "context": 32}
LORAS = {
    "plain": {},
    "dora": {"use_dora": True},
    "trained copies": {"modules_to_save": ["lm_head"]},
    "trained tokens": {"trainable_token_indices": [5, 7]},
    "pissa": {"init_lora_weights": "pissa"},
    "repeated layers": {"layer_replication": [(0, 2), (1, 2)]},
}
pytestmark = pytest.mark.filterwarnings("ignore::quantd.QuantdWarning")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "tiny-llama"
    return folder, save_chat_model(folder)


@pytest.fixture
def model(saved):
    return transformers.AutoModelForCausalLM.from_pretrained(saved[0])


@pytest.fixture
def client(server):
    with connect(server.url) as made:
        yield made


def trained(model):
    with torch.no_grad():
        for weight in model.parameters():
            weight += weight.requires_grad * 0.05 * torch.randn_like(weight)
    return model


def lora(model, name="default", **settings):
    config = peft.LoraConfig(r=4, target_modules=["q_proj", "up_proj"], **settings)
    return trained(peft.get_peft_model(model, config, name))


def state_of(model):
    modules = [(name, type(module), module.training) for name, module in model.named_modules()]
    weights = [
        (n, w.data_ptr(), w.requires_grad, w.sum().item()) for n, w in model.named_parameters()
    ]
    return modules, weights, dict(vars(model.config)), torch.get_rng_state().tolist()


def assert_same_weights(client, result, model, tokenizer):
    expected = client.quantize(model, tokenizer=tokenizer, **GGUF).dequantize(framework="torch")
    torch.testing.assert_close(result.dequantize(framework="torch"), expected, rtol=0, atol=1e-5)


@pytest.fixture
def process_group(tmp_path):
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()


def test_a_live_model_gives_its_folders_bytes_however_it_is_wrapped(
    client, saved, model, process_group
):
    folder, tokenizer = saved
    options = TEXT | {"format": "gguf", "scheme": "q4_0"}
    expected = client.quantize(folder, **options)
    model.train().config.architectures = None
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    wrapped = [model, torch.compile(model), torch.compile(parallel), torch.nn.DataParallel(model)]
    model.model.layers[0] = torch.compile(model.model.layers[0])
    before = state_of(model)
    for each in wrapped:
        assert client.quantize(each, tokenizer=tokenizer, **options).read() == expected.read()
    assert state_of(model) == before


def test_a_model_that_needs_no_folder_is_still_its_state_dict(client, model):
    model.load_state_dict(client.quantize(model, scheme="int8").dequantize())


@pytest.mark.parametrize("kind", LORAS)
def test_a_live_lora_gives_what_peft_merges(client, saved, model, kind):
    adapted = lora(trained(model), **LORAS[kind])  # the base is no longer that on disk
    before = state_of(adapted)
    result = client.quantize(adapted, tokenizer=saved[1], **GGUF)
    assert state_of(adapted) == before
    for layer in adapted.modules():  # or PEFT would merge twice into a layer that is repeated
        if isinstance(layer, torch.nn.Linear | LlamaRMSNorm):
            layer.weight = torch.nn.Parameter(layer.weight.clone())
    assert_same_weights(client, result, adapted.merge_and_unload(), saved[1])


def test_the_active_adapter_counts_whoever_loaded_it(client, saved, model):
    folder, tokenizer = saved
    own = copy.deepcopy(model)
    adapted = lora(model, "first")
    adapted.add_adapter("second", peft.LoraConfig(r=2, target_modules=["v_proj"]))
    adapted.set_adapter("second")
    trained(adapted).save_pretrained(folder.parent / "adapters")
    own.load_adapter(folder.parent / "adapters/second")
    results = [client.quantize(each, tokenizer=tokenizer, **GGUF) for each in (adapted, own)]
    results += [client.quantize(folder, adapter=each, **GGUF) for each in (adapted, own)]
    merged = adapted.merge_and_unload()
    for result in results:
        assert_same_weights(client, result, merged, tokenizer)


def test_a_lora_on_a_4_bit_base_is_merged_into_that_base(client, saved, tmp_path):
    folder, tokenizer = saved
    small = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    base = transformers.AutoModelForCausalLM.from_pretrained(folder, quantization_config=small)
    base.save_pretrained(tmp_path / "base")
    tokenizer.save_pretrained(tmp_path / "base")
    adapted = peft.get_peft_model(base, peft.LoraConfig(r=4, init_lora_weights=False))
    adapted.save_pretrained(tmp_path / "lora")
    expected = client.quantize(tmp_path / "base", adapter=tmp_path / "lora", **GGUF).dequantize(
        framework="torch"
    )
    result = client.quantize(adapted, tokenizer=tokenizer, **GGUF)
    torch.testing.assert_close(result.dequantize(framework="torch"), expected, rtol=0, atol=0)


def test_evaluate_and_importance_take_live_models(client, saved, model, tmp_path):
    folder, tokenizer = saved
    other = trained(copy.deepcopy(model))
    other.save_pretrained(tmp_path / "other")
    live = client.evaluate(model, other, tokenizer=tokenizer, **TEXT)
    assert live == client.evaluate(folder, tmp_path / "other", **TEXT) and live.kl_divergence > 0
    matrix = client.importance(model, tokenizer=tokenizer, **TEXT)
    assert matrix.read() == client.importance(folder, **TEXT).read()
    options = {"format": "gguf", "scheme": "q4_0", "method": "mse"}
    weighed = client.quantize(folder, importance=matrix, **options)
    assert weighed.read() != client.quantize(folder, **options).read()


def test_what_would_give_other_weights_is_refused(client, saved, model, process_group):
    options = GGUF | {"tokenizer": saved[1]}
    with pytest.raises(TypeError, match="needs its tokenizer"):
        client.quantize(model, **GGUF)
    with pytest.raises(ValueError, match="has no LoRA"):
        client.quantize(saved[0], adapter=model, **GGUF)
    with pytest.raises(ValueError, match="sharded"):
        client.quantize(torch.distributed.fsdp.fully_shard(copy.deepcopy(model)), **options)
    adapted = lora(model)
    with adapted.disable_adapter(), pytest.raises(ValueError, match="disabled"):
        client.quantize(adapted, **options)
    adapted.merge_adapter()
    with pytest.raises(ValueError, match="unmerge_adapter"):
        client.quantize(adapted, **options)
