"""The Python client with chats and data sets, held to transformers' `apply_chat_template`."""

import gzip
import itertools
import json
from pathlib import Path

import datasets
import numpy as np
import pandas
import peft
import pyarrow
import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download

from quantd import records
from quantd.templates import find_tokenizer
from support.client import CHATS, PAIRS, connect, save_chat_model

# No table of templates has this one. It starts with the BOS, and asks which keys a message has.
ODD = """{{ bos_token }}{% if tools %}{{ tools | tojson }}{% endif %}
{%- for m in messages %}[{{ m.role | upper }}] {{ m.content }}
{%- if 'tool_calls' in m %}{% for call in m.tool_calls %}{{ call.function.name }}
{%- for key, value in call.function.arguments.items() %} {{ key }}={{ value }}{% endfor %}
{%- endfor %}{% endif %}{{ eos_token }}{% endfor %}"""
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
OPTIONS = {"tokens": 512, "context": 16}
ROWS = [{"messages": chat} for chat in CHATS]
LAYOUTS = {
    "lists": CHATS,
    "messages": ROWS,
    "sharegpt": [
        {"conversations": [{"from": "human", "value": q}, {"from": "gpt", "value": a}]}
        for q, a in PAIRS
    ],
    "alpaca": [{"instruction": q, "input": "", "output": a} for q, a in PAIRS],
    "prompt": [{"prompt": q, "completion": a} for q, a in PAIRS],
    "with gaps": [None, {"text": float("nan")}, {"prompt": "", "completion": ""}]
    + [row for chat in CHATS for row in ({"text": "", "messages": chat}, {"messages": None})],
    "turns as JSON": [
        {"prompt": json.dumps(chat[:1]), "completion": json.dumps(chat[1:]), "history": "[]"}
        for chat in CHATS
    ],
    "prompt as turns": [{"prompt": chat[:1], "completion": chat[1:]} for chat in CHATS],
}
pytestmark = pytest.mark.filterwarnings("ignore::quantd.QuantdWarning")


class Judge:
    """Tells texts apart by the model's perplexity on them."""

    def __init__(self, server, folder, **settings):
        self.client, self.folder = connect(server.url), folder
        self.tokenizer = save_chat_model(folder, **settings)

    def __call__(self, text, model=None, **options):
        model = model or self.folder
        return self.client.evaluate(model, self.folder, text=text, **OPTIONS | options).perplexity

    def of_chats(self, chats, tools=None, tokenizer=None):
        """By transformers' tokens, with the BOS at the start of each sequence."""
        apply = (tokenizer or self.tokenizer).apply_chat_template
        pairs = zip(chats, tools or itertools.repeat(None), strict=False)
        ids = np.concatenate([apply(chat, tools=own, return_dict=False) for chat, own in pairs])
        ids[:: OPTIONS["context"]] = self.tokenizer.bos_token_id
        return self(ids)


@pytest.fixture(scope="module")
def judge(server, root):
    return Judge(server, root / "odd-template", template=ODD, bos="<s>")


@pytest.fixture(scope="module")
def expected(judge):
    return judge.of_chats(CHATS)


def lines(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_chats_get_the_models_own_template(judge, expected, tmp_path, layout):
    (path := tmp_path / "train.jsonl").write_text(lines(LAYOUTS[layout]))
    assert judge(LAYOUTS[layout]) == judge(path) == expected


def test_a_chat_file_is_read_as_people_save_it(judge, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(records, "PIECE_CHARACTERS", 50)
    saved = {
        "windows.jsonl": lines(ROWS).replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        "array.json": json.dumps(ROWS, indent=2).encode(),
        "array.jsonl": json.dumps(ROWS).encode(),
        "lines.json": lines(ROWS).encode(),
        "packed.JSONL.gz": gzip.compress(lines(ROWS).strip().encode()),
    }
    for name, data in saved.items():
        (tmp_path / name).write_bytes(data)
        assert judge(tmp_path / name) == expected, name
    (path := tmp_path / "bad.jsonl").write_text(lines(ROWS[:4]) + '{"messages": [,\n' + lines(ROWS))
    with pytest.raises(ValueError, match="line 5 of .*bad.jsonl is not JSON"):
        judge(path)
    with pytest.raises(ValueError, match="row 3 of text has no chat"):
        judge([*ROWS[:2], {"label": 1}])


def test_data_sets_and_tables_give_their_rows(judge, expected, tmp_path):
    data = datasets.Dataset.from_list(ROWS)
    splits = datasets.DatasetDict(test=data.select([0]), train=data)
    padded = judge.tokenizer.apply_chat_template(CHATS, padding="max_length", max_length=99)
    tokenized = datasets.Dataset.from_dict(dict(padded))
    data.to_parquet(tmp_path / "data.parquet")
    splits.save_to_disk(tmp_path / "saved")
    texts = [data, splits, data.to_iterable_dataset(), data[:], data["messages"], data.to_pandas()]
    texts += [pyarrow.Table.from_pylist(ROWS), tmp_path / "data.parquet", tmp_path / "saved"]
    texts += [
        tokenized,
        tokenized.with_format("torch"),
        torch.utils.data.Subset(tokenized, range(24)),
    ]
    assert [judge(text) for text in texts] == [expected] * len(texts)
    assert judge(data.rename_column("messages", "chosen"), text_field="chosen") == expected
    with pytest.raises(ValueError, match="the splits .'a', 'b'"):
        judge(datasets.DatasetDict(a=data, b=data))


def test_a_column_of_documents_is_the_list_of_them(judge):
    questions, answers = map(list, zip(*PAIRS, strict=True))
    data = datasets.Dataset.from_dict({"id": np.arange(24), "text": questions, "body": answers})
    assert judge(data) == judge(pandas.DataFrame({"text": questions})) == judge(questions)
    assert judge(data, text_field="body") == judge(answers) != judge(questions)
    with_null = {"id": ["x"] * 25, "text": [None, *questions]}
    assert judge(datasets.Dataset.from_dict(with_null)) == judge(questions)


def test_missing_documents_are_skipped(judge):
    questions = [question for question, _ in PAIRS]
    gaps = [None, float("nan"), *questions[:3], None, *questions[3:]]
    assert judge(gaps) == judge([{"text": each, "n": 1} for each in gaps]) == judge(questions)


def test_notes_beside_parquet_are_left_out(judge, expected, tmp_path):
    datasets.Dataset.from_list(ROWS).to_parquet(tmp_path / "data.parquet")
    (tmp_path / "a-note.md").write_text("To do")
    assert judge(tmp_path) == expected


def test_tools_reach_the_template_without_arrows_nulls(judge):
    def tool(name):
        schema = {"type": "object", "properties": {name: {"type": "integer"}}}
        return {"type": "function", "function": {"name": "look_up", "parameters": schema}}

    def chat(arguments):
        call = {"type": "function", "function": {"name": "look_up", "arguments": arguments}}
        asks = {"role": "assistant", "content": "", "tool_calls": [call]}
        return [CHATS[0][0], asks, {"role": "tool", "content": "37"}, CHATS[0][1]]

    names = ["node", "line"] * 3
    expected = judge.of_chats([chat({n: 1}) for n in names], [[tool(n)] for n in names])
    rows = [{"messages": chat({name: 1}), "tools": [tool(name)]} for name in names]
    as_strings = [
        {"messages": chat(json.dumps({name: 1})), "tools": json.dumps([tool(name)])}
        for name in names
    ]
    assert judge(rows) == judge(datasets.Dataset.from_list(rows)) == judge(as_strings) == expected


def test_an_endless_stream_is_read_as_far_as_the_job_looks(judge):
    count = itertools.count()
    stream = (CHATS[next(count) % 24] for _ in itertools.count())
    options = {"format": "gguf", "scheme": "q8_0", "tokens": 64, "context": 16}
    result = judge.client.quantize(judge.folder, text=stream, **options)
    whole = judge.client.quantize(judge.folder, text=CHATS * 99, **options)
    assert result.read() == whole.read() and next(count) < 24 * 99
    assert judge(itertools.cycle(PAIRS[0])) == judge(list(PAIRS[0]) * 99)


def test_the_template_is_the_given_tokenizers_or_the_adapters(judge, expected, tmp_path):
    other = transformers.AutoTokenizer.from_pretrained(judge.folder)
    other.chat_template = ODD.replace("upper", "title")
    changed = judge.of_chats(CHATS, tokenizer=other)
    assert judge(CHATS, tokenizer=other) == changed != expected
    base = transformers.AutoModelForCausalLM.from_pretrained(judge.folder)
    peft.get_peft_model(base, peft.LoraConfig(r=2)).save_pretrained(tmp_path)  # it adds nothing yet
    assert judge(CHATS, tmp_path) == expected
    (tmp_path / "chat_template.jinja").write_text(other.chat_template)
    assert judge(CHATS, tmp_path) == judge(CHATS, adapter=tmp_path) == changed


@pytest.fixture(scope="module")
def known(server, root):
    """Its template is in the server's table, and its tokenizer adds a BOS."""
    settings = json.loads(Path(hf_hub_download(SMOL, "tokenizer_config.json")).read_bytes())
    return Judge(server, root / "known-template", template=settings["chat_template"], bos="<s>")


ODD_ROWS = {
    "context": [
        {"Instruction": q, "context": "As above.", "response": a, "system": "Be brief."}
        | {"history": [PAIRS[0]]}
        for q, a in PAIRS
    ],
    "questions": [{"question": q, "answer": a, "id": 1} for q, a in PAIRS],
    "quoted": [{"messages": json.dumps(chat)} for chat in CHATS],
    "rendered": [
        {"prompt": f"<|im_start|>user\n{q}<|im_end|>\n", "completion": a} for q, a in PAIRS * 2
    ],
    "with documents": [ROWS[0], {"text": "A note."}, {"messages": []}, "Another."] * 20,
    "with their text": [row | {"text": q} for row, (q, _) in zip(ROWS, PAIRS, strict=True)],
}


@pytest.mark.parametrize("layout", LAYOUTS | ODD_ROWS)
def test_the_client_and_the_server_give_the_same_tokens(known, root, layout):
    rows = (LAYOUTS | ODD_ROWS)[layout]
    (path := root / f"{layout}.jsonl").write_text(lines(rows))
    by_the_server = known(path.as_uri())
    assert known(rows) == known(path) == by_the_server
    assert known(rows, known.folder.as_uri()) == by_the_server  # the client has no tokenizer


def test_a_folder_of_long_and_short_files_is_sampled_as_on_the_server(known, root):
    (folder := root / "texts").mkdir()
    files = {
        "a.jsonl": lines(ROWS[:2]),
        "b.jsonl": lines(ROWS * 60),
        "c.jsonl": lines(ROWS[5:] * 9),
    }
    files |= {"d.txt": "Some notes. " * 99, "README.md": "About", "test.jsonl": lines(ROWS)}
    for name, text in files.items():
        (folder / name).write_text(text)
    options = {"format": "gguf", "scheme": "q8_0", "tokens": 1024, "context": 64}
    texts = folder.as_uri(), folder, [str(folder / name) for name in list(files)[3::-1]]
    made = {bytes(known.client.quantize(known.folder, text=t, **options).read()) for t in texts}
    assert len(made) == 1


def test_the_tokenizer_of_a_model_on_the_hub_is_found():
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOL)
    for source in f"hf://{SMOL}", f"hf://models/{SMOL}@main/model.safetensors":
        found = find_tokenizer(source, None)
        assert found.apply_chat_template(CHATS) == tokenizer.apply_chat_template(CHATS)
