"""Writes each fuzz target's seeds into the folder that is named. quantd makes the results."""

import gzip
import json
import pickle
import sqlite3
import struct
import sys
import tarfile
import tempfile
import zipfile
from collections import OrderedDict
from contextlib import closing
from pathlib import Path

import gguf
import numpy as np

from harness.files import STORED, npy, pack, tar, untar, weights
from harness.server import Server, ok
from support import graphs, smallest
from support import pickles as torch
from support import small_llama as llama
from support.archives import call, checkpoint, named, npz, ops, tensor
from support.importance import dat
from support.onnx_uses import USES
from support.small_llama import tekken

X = weights(2, 32)
LAYER = {"model.layers.0.mlp.up_proj.weight": weights(2, 64), "model.norm.weight": weights(4)}


def several(named_files):
    """The form that targets.c splits. A dict is JSON."""
    return b"".join(
        b"\n==> %s\n" % name.encode()
        + (json.dumps(body).encode() if isinstance(body, dict) else body)
        for name, body in named_files.items()
    )


def gguf_files(tensors, pairs=(), **keywords):
    with tempfile.TemporaryDirectory() as folder:
        writer = gguf.GGUFWriter(Path(folder, "m.gguf"), "llama", **keywords)
        for method, *arguments in pairs:
            getattr(writer, method)(*arguments)
        for name, (x, kind) in tensors.items():
            writer.add_tensor(name, x, raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return {path.name: path.read_bytes() for path in sorted(Path(folder).iterdir())}


def arrays(server):
    forms = [X, X.astype(">f2"), np.asfortranarray(weights(2, 3, 4)), np.array(7), np.zeros((0, 3))]
    for version in (1, 0), (2, 0), (3, 0):
        yield from (npy(x, version=version) for x in [*forms, np.array("text"), X > 0])
    for save in np.savez, np.savez_compressed:
        yield from (npz({"a": x, "b/c": X[0]}, save) for x in forms)
    yield from (pack({"w": abs(X * 99).astype(dtype)}) for dtype in STORED.values())
    yield pack(LAYER | {"empty": forms[-1]}, {"format": "pt"})


def gguf_models(server):
    pairs = [
        ("add_file_type", 1),
        ("add_token_list", ["a", ""]),
        ("add_array", "x", [[0.5], [1.5]]),
    ]
    tensors = {"token_embd.weight": (X, None), "blk.0.ffn_up.weight": (X.astype("f2"), None)}
    yield from gguf_files(tensors, pairs).values()
    yield from gguf_files(tensors, [("add_custom_alignment", 64)]).values()
    yield several(gguf_files(tensors, pairs, split_max_tensors=1))
    for kind, (_, size) in gguf.GGML_QUANT_SIZES.items():
        yield from gguf_files({"w.weight": (np.ones((2, size), "u1"), kind)}).values()


def pickles(server):
    storage = torch.S
    fields = {"_parameters": {"w": torch.wrapped(torch.W, 1)}, "_buffers": {"b": torch.W}}
    fields |= {"_modules": {}, "_non_persistent_buffers_set": call("__builtin__.set", ["b"])}
    module = named("torch.nn.Linear") + b")" + pickle.NEWOBJ + ops(fields) + pickle.BUILD
    values = [module, tensor((4, 3), (1, 40), 7, {"neg": True}), tensor((3, 2), (0, 3), dtype="i8")]
    values += [saved for saved, *_ in torch.LAYOUTS + torch.BAD_PICKLES]
    yield from (b"\x80\2" + each + pickle.STOP for each in map(ops, values) if len(each) < 2000)
    plain = [OrderedDict(a={1.5, 2**70}), b"x", frozenset("a"), bytearray(1), [None, True] * 2]
    yield from (pickle.dumps([plain, plain], protocol) for protocol in range(2, 6))
    for method in zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED:
        yield checkpoint(values[:3], storage, method=method, byteorder="big")
    start = [0x1950A86A20F9469CFC6C, 1001, {"little_endian": True}]
    legacy = b"".join(b"\x80\2" + ops(each) + pickle.STOP for each in [*start, module, ["0"]])
    yield legacy + struct.pack("<Q", storage.size) + storage.tobytes()


def importance(server):
    """For the model in targets.c."""
    for sums in weights(6) ** 2, weights(2, 6) ** 2:
        yield dat(w=sums, v=np.zeros(6, "f4"), absent=weights(99))
        counts = np.ones(1, "f4")
        yield from gguf_files({"w.in_sum2": (sums, None), "w.counts": (counts, None)}).values()
    for kind, x in {"in": weights(9, 6), "row": weights(9, 2)}.items():
        yield pack({f"v.{kind}_products": x.T @ x, "v.counts": np.array([9])})


def options(server):
    rules = [{"match": "*up_proj*", "scheme": "nf4", "group_size": 8}, {"match": "*"}]
    choices = [{"scheme": scheme["name"]} for scheme in server.get("/schemes").json()["schemes"]]
    choices += [{"method": m} for m in ("mse", "entropy", "percentile", "moving_average")]
    choices += [
        {"rules": rules, "exclude": ["*norm*"], "min_dims": 1, "strict": True, "stats": False},
        {"scales": [0.5, 2], "zero_points": [1, 2], "symmetric": False, "axis": 0},
        {"method": "percentile", "percentile": 99.5, "granularity": "tensor"},
        {"granularity": "group", "group_size": 7},
        {"method": "sigma", "sigma": 3, "granularity": "tensor", "nonfinite": "replace"},
        {"scheme": "auto", "target_bpw": 9},
        {"scheme": "q4_k_m", "format": "gguf"},
        {"scheme": "ternary", "threshold": 0.7, "storage": "sparse"},
        {"dtype": "u8", "shape": [len(pack(LAYER))], "format": "raw"},
    ]
    for choice in choices:
        query = "&".join(f"{name}={json.dumps(v).strip(chr(34))}" for name, v in choice.items())
        yield several({"query": query.encode(), "model": pack(LAYER)})
        yield json.dumps(choice | {"data": [[1, -2.5, 3e4], [0, 1e-9, 7]]}).encode()
    yield json.dumps({"tensors": {"a": [[1, 2]], "b": [3]}, "dtype": "f16"}).encode()


def results(server):
    for scheme in server.get("/schemes").json()["schemes"]:
        yield server.blob(weights(1, 256), scheme=scheme["name"])
        if (reply := server.send(X.repeat(8, 1), scheme=scheme["name"], format="gguf")).is_success:
            yield server.result(reply.json())
    for choice in {"group_size": 5}, {"axis": 1}, {"granularity": "tensor"}:
        yield server.blob(LAYER, scheme="uint3", **choice)
        yield server.blob(LAYER, scheme="ternary", storage="sparse", **choice)
    names = "int8", "fp8_e4m3", "w4a16_asym", "w8a8", "fp8_block", "nvfp4a16", "mxfp4"
    for choice in {"scheme": "int4", "group_size": 32}, *({"scheme": name} for name in names):
        folder = {"config.json": {}, "model.safetensors": LAYER}
        job = ok(server.send_files(folder, format="compressed-tensors", **choice)).json()
        yield several(untar(server.result(job)))


def folder(server):
    # A tenth of the tests' model, so that most changes fall in its description.
    small = {"hidden_size": 4, "intermediate_size": 8, "num_attention_heads": 2}
    config = llama.CONFIG | small | {"num_key_value_heads": 1}
    shapes = {name: [n // 8 or n for n in shape] for name, shape in llama.SHAPES.items()}
    model = pack({name: weights(*shape).astype("f2") for name, shape in shapes.items()})
    rope = {"factor": 8, "original_max_position_embeddings": 64}
    llama3 = rope | {"rope_type": "llama3", "low_freq_factor": 1, "high_freq_factor": 4}
    steps = {"type": "Sequence", "pretokenizers": [llama.SPLIT, llama.TOKENIZER["pre_tokenizer"]]}
    specials = {"bos_token": {"content": "b"}, "eos_token": "</s>", "add_bos_token": True}
    specials |= {"chat_template": [{"name": "default", "template": "{{x}}"}]}
    specials |= {"added_tokens_decoder": {"4": {"content": "<p>", "special": True}}}
    spaced = {"type": "Metaspace", "split": False, "prepend_scheme": "first"}
    changes = [
        llama.tokenizer_with({"byte_fallback": True}, pre_tokenizer=spaced),
        {"generation_config.json": {"top_k": 5, "temperature": 0.5, "max_length": 10**30}},
        {},
        {"config.json": config | {"rope_scaling": llama3}},
        {"config.json": config | {"rope_parameters": rope | {"type": "yarn", "beta_fast": 32}}},
        {"config.json": config | {"architectures": ["Qwen2ForCausalLM"], "head_dim": 2}},
        {"tokenizer_config.json": specials, "added_tokens.json": {"<q>": 5}},
        {"special_tokens_map.json": specials, "chat_template.jinja": b"{{x}}"},
        llama.tokenizer_with({"merges": ["a b"]}, post_processor=llama.LEADS),
        llama.tokenizer_with(pre_tokenizer=steps, normalizer={"type": "NFC"}),
        llama.only_pieces(llama.pieces()) | {"tokenizer_config.json": specials},
        {"tokenizer.model": llama.pieces(normalizer=b"\x18\0")},
        {"README.md": b"---\nlicense: [a, b]\nx: {y: &z [1]}\nbase_model:\n- o/n\n- *z\n---\n#"},
    ]
    whole = {"config.json": config, "tokenizer.json": llama.TOKENIZER, "model.safetensors": model}
    yield from (several(llama.without_none(whole | change)) for change in changes)
    index = json.dumps({"weight_map": dict.fromkeys(LAYER, "a.safetensors")}).encode()
    sharded = {"model.safetensors.index.json": index, "a.safetensors": pack(LAYER)}
    for config in b"{}", b'{"torch_dtype": "bfloat16", "tie_word_embeddings": true}':
        yield several(sharded | {"config.json": config, "w.npz": npz({"w": X})})
    for form in tarfile.GNU_FORMAT, tarfile.PAX_FORMAT:
        members = {f"{'d' * 99}/{name}": body for name, body in sharded.items()}
        yield tar(members, format=form).rstrip(b"\0") + bytes(1536)


def models(server):
    """Each architecture as a folder and as GGUF, and the encoders' tokenizers."""
    for kind in smallest.MODELS:
        yield several(files := smallest.folder(kind))
        yield server.blob(tar(files), format="gguf", scheme="f16", allow="outputs_differ")
    words = ["[CLS]", "[PAD]", "[UNK]", "[SEP]", "a", "##b"]
    pieces = {"vocab": {w: i for i, w in enumerate(words)}, "continuing_subword_prefix": "##"}
    wordpiece = {"model": {"type": "WordPiece"} | pieces}
    wordpiece |= {"normalizer": {"type": "BertNormalizer", "lowercase": False}}
    wordpiece |= {"pre_tokenizer": {"type": "BertPreTokenizer"}}
    unigram = {"model": {"type": "Unigram", "unk_id": 2, "vocab": [[w, -1.5] for w in words]}}
    unigram |= {"normalizer": {"type": "Precompiled", "precompiled_charsmap": "BAAAAAAAAAAA"}}
    unigram |= {"pre_tokenizer": {"type": "Metaspace"}}
    listed = {"tokenizer.json": None, "vocab.txt": "\n".join(words).encode()}
    for change in {"tokenizer.json": wordpiece}, {"tokenizer.json": unigram}, listed:
        files = llama.without_none(smallest.folder("bert") | change)
        ok(server.send_files(files, format="gguf", scheme="f16", allow="outputs_differ"))
        yield several(files)


CHAT = [
    {"role": "system", "content": [{"type": "text", "text": "a /no_think"}]},
    {"role": "user", "content": [{"type": "text", "text": " b\u3000"}] * 2},
    {"role": "assistant", "content": "<think>\na\n</think>\n b "},
    {"role": "user", "content": "ab"},
    {"role": "assistant", "content": "b", "reasoning_content": " a"},
]


def text(server):
    flags = {"lstrip": True, "rstrip": True, "single_word": True, "normalized": True}
    added = [{"id": 3, "content": "</s>", "special": True}, {"id": 4, "content": "b a"} | flags]
    marked = {"byte_fallback": True, "vocab": {"a": 0, "▁": 1, "▁a": 2}, "merges": ["▁ a"]}
    spaced = {"type": "Metaspace", "split": False, "prepend_scheme": "first"}
    gpt2 = {"tokenizer_config.json": {"tokenizer_class": "GPT2Tokenizer", "eos_token": "</s>"}}
    tokenizers = [
        llama.tokenizer_with(added_tokens=added, normalizer={"type": "NFC"}) | gpt2,
        llama.tokenizer_with(marked, added_tokens=added, pre_tokenizer=spaced),
        {"tokenizer.model": llama.pieces(), "added_tokens.json": {"<q>": 5}},
        {"vocab.json": llama.TOKENIZER["model"]["vocab"], "merges.txt": b"a b\n"} | gpt2,
        {"tekken.json": tekken()["tekken.json"]},
    ]
    sources = [{"config.json": {}, "model.safetensors": pack({"x": X})} | t for t in tokenizers]
    pairs = [("add_token_list", ["a", "b", "ab", "</s>"]), ("add_token_types", [1, 1, 1, 3])]
    pairs += [("add_token_merges", ["a b"]), ("add_token_scores", [0.0, -1.0, -2.0, 0.0])]
    for kind, name in ("llama", "default"), ("gpt2", "tekken"), ("gpt2", "qwen2"):
        named_pairs = [("add_tokenizer_model", kind), ("add_tokenizer_pre", name), *pairs]
        sources.append(gguf_files({"x": (X, None)}, named_pairs))
    prose = "\ufeffaab b a\r\n</s>  12 e\u0301 世's<q>".encode()
    for model in sources:
        yield several(model | {"text": prose})
        yield several(model | {"text": b'{"text": "ab\\u0000 a"}\n\n{"text": "b"}'})
    yield npy(np.arange(6, dtype="i4").reshape(2, 3))
    records = [
        {"messages": CHAT},
        CHAT,
        "a",
        {"body": "b"},
        {"prompt": CHAT[:2], "completion": "a"},
    ]
    records += [{"instruction": "a", "input": "b", "output": "ab", "history": [["a", "b"]]}]
    records += [{"conversations": [{"from": "human", "value": "a"}], "system": "b"}]
    table = b'n,text,body\r\n1,"a ""b""\r\n",b\n\n2,a"b\n'
    files = [json.dumps(records).encode(), "\n".join(map(json.dumps, records)).encode(), table]
    files += [
        b"prompt\tcompletion\n[INST]a\tb\nb\ta\n",
        b'n;messages\n1;"[{""from"":""human"",""value"":""a""}]"',
    ]
    for model in sources[4], sources[0]:
        for file in files:
            yield several(model | {"text": file})
            yield several(model | {"text.gz": gzip.compress(file, 0, mtime=0) * 2})
        yield several(model | {"text.csv": table, "text.txt": prose, "text.json": files[0]})


def chats(server):
    templates = [
        "{{ '<|im_start|>system\nIt\\'s<|im_end|>' }}",
        '{%- set model_identity = "a\\n" %}',
    ]
    for template in templates:
        for chat in CHAT, CHAT[1:]:
            yield several({"template": template.encode(), "chat": json.dumps(chat).encode()})


def calibration(server):
    products = {"w.in_products": X.T @ X, "w.counts": np.array([2])}
    for batch, options in ({"x": X}, {}), ({"x": X[:, :3]}, {"axis": -1}), (products, {}):
        server.job(batch, "/calibrations", **options)
    with closing(sqlite3.connect(server.data / "jobs.sqlite")) as database:
        yield from (row[0] for row in database.execute("SELECT record FROM calibration_tensors"))


def merged_weights(server):
    """An adapter, and a base that is plain or quantized."""
    w, ones, words = weights(8, 8), np.ones((8, 1), "f4"), np.ones((8, 1), "i4")
    lora = {"a.lora_A.weight": w[:2], "a.lora_B.weight": w[:, :2].copy(), "a.lora_B.bias": w[0]}
    lora |= {"a.lora_magnitude_vector": w[0], "lm_head.weight": weights(9, 8)}
    settings = {"peft_type": "LORA", "r": 2, "use_dora": True, "alpha_pattern": {"a|b": 3}}
    settings |= {"modules_to_save": ["lm_head"], "base_model_name_or_path": "o/m"}
    state = json.dumps({"shape": [8, 8], "blocksize": 64, "nested_blocksize": 256}).encode()
    nibbles, byte = np.ones((8, 4), "u1"), np.ones(1, "u1")
    packed = {"weight_packed": words, "weight_shape": np.array([8, 8]), "weight_scale": ones}
    methods = [
        (None, {"weight": w}),
        ("fp8", {"weight": w.astype("i1"), "weight_scale_inv": w[:2, :2].copy()}),
        (
            "gptq",
            {"qweight": words.T, "qzeros": words[:1], "scales": ones.T, "g_idx": words[:, 0] - 1},
        ),
        ("awq", {"qweight": words, "qzeros": words[:1], "scales": ones.T}),
        ("compressed-tensors", packed | {"weight_zero_point": words[:1]}),
        ("compressed-tensors", {"weight_packed": nibbles, "weight_scale": nibbles[:, :1].copy()}),
        (
            "bitsandbytes",
            {"weight": nibbles, "weight.absmax": byte, "weight.quant_map": weights(16)}
            | {"weight.nested_absmax": ones[0], "weight.nested_quant_map": weights(256)}
            | {"weight.quant_state.bitsandbytes__nf4": np.frombuffer(state, "u1")},
        ),
    ]
    for method, parts in methods:
        said = {
            "quant_method": method,
            "bits": 4,
            "load_in_4bit": True,
            "weight_block_size": [4, 4],
        }
        said |= {"config_groups": {"g": {"weights": {"num_bits": 4, "group_size": 8}}}}
        config = {"architectures": ["XForCausalLM"], "quantization_config": method and said}
        base = {f"a.{leaf}": x for leaf, x in parts.items()} | {"a.bias": w[0], "wte.weight": w}
        files = {"adapter_config.json": settings, "adapter_model.safetensors": pack(lora)}
        yield several(files | {"config.json": config, "model.safetensors": pack(base)})


def onnx_graphs(server):
    """Small enough that most changes fall on the graph and not on its values."""
    w = graphs.normal(16, 16)
    found = [graphs.linear(16, 16, dtype)[0] for dtype in ("f4", "f2")]
    found += [graphs.residual(opset=11)[0], graphs.branching(16)[0]]
    found += [graphs.model_of(n, {"w": w}, {"x": w}) for _, n in USES.values() if n[0].input]
    yield from (model.SerializeToString() for model in found)
    with tempfile.TemporaryDirectory() as folder:
        yield several(graphs.saved_apart(found[0], Path(folder)))


def service(server):
    """Settings, headers, keys, references and S3's replies."""
    texts = [
        "1.5 GiB # a note",
        "'a # b'",
        "30m",
        "~/data",
        "[::1]:9000",
        "one-key\r\n# two\n b #c",
    ]
    texts += ["bytes=10-20", "bytes=-5", "bytes=7-", '"api";r=0;t=55']
    texts += ['multipart/form-data; Boundary="x y"; charset=utf-8']
    texts += ['--b\r\nContent-Disposition: x; name=a; filename="b"\r\n\r\n1\r\n--\r\n--b--']
    texts += ["hf://datasets/a/b@refs/pr/1/c%20d/e.json", "hf://models/a/b@v1", "s3://bucket/a/b/"]
    texts += ["https://u:p@127.0.0.1:1/a%2Fb?c#d", "file://localhost/absent/a%20b"]
    texts += [' <?xml version="1.0"?><Error><Code>SlowDown</Code><Code>&amp;</Code></Error>']
    return map(str.encode, texts)


MAKERS = {make.__name__: make for make in (arrays, importance, options, results, folder, text)}
MAKERS |= {"gguf": gguf_models, "pickle": pickles, "calibration": calibration, "service": service}
MAKERS |= {"weights": merged_weights, "models": models, "onnx": onnx_graphs, "chats": chats}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        server = Server(Path(scratch))
        try:
            for target, make in MAKERS.items():
                (place := Path(sys.argv[1], target)).mkdir(parents=True)
                for number, seed in enumerate(make(server)):
                    (place / str(number)).write_bytes(seed)
        finally:
            server.stop()
