"""`text` as a folder, or as a data set on a mock of the Hub: which files are read, and how much."""

import json
import random

import pytest

from harness.server import as_query, ok, refused
from support import seeded
from support.cli import write_folder
from support.forward import send
from support.hub import Hub
from support.remote import serve

MODEL = seeded.folder("Llama", width=64)
OPTIONS = {"tokens": 64, "context": 16, "response": "blob"}


def text_for(name, words=200):
    """Each file has its own, in the format of its ending."""
    text = " ".join(random.Random(name).choices(["abc", "ab", "a", "b", "c"], k=words))
    return (json.dumps({"text": text}) + "\n" if name.endswith(".jsonl") else text).encode()


def files_named(*names):
    return {name: text_for(name) for name in names}


@pytest.fixture
def hub(remote, elsewhere):
    return Hub(remote, elsewhere)


@pytest.fixture
def reader(start, hub, tmp_path):
    flags = "--allow-host", hub.storage.host, "--file-root", tmp_path, "--max-upload", "4MiB"
    return start(*flags, "--max-cache", 0, env={"HF_ENDPOINT": hub.api.url})


def ask(server, url):
    form = [("file", each) for each in MODEL.items()]
    return server.post("/importance", files=form, params=as_query(OPTIONS | {"text": url}))


def uploading(server, texts):
    form = [("file", each) for each in MODEL.items()] + [("text", each) for each in texts.items()]
    return ok(server.post("/importance", files=form, params=as_query(OPTIONS))).content


def test_a_folder_gives_its_text_files_in_name_order_and_nothing_else(reader, tmp_path):
    texts = files_named("a.TXT", "b/c/deep.jsonl", "essay.md", "training.txt")
    others = "README.md", "LICENSE.txt", ".hidden.txt", ".git/x.txt", "__MACOSX/a.txt", "0.png"
    others += "dataset_info.json", "0-test.txt", "0/validation/a.txt"
    write_folder(tmp_path / "texts", files_named(*others) | texts | {"0-empty.txt": b""})
    assert ok(ask(reader, f"file://{tmp_path}/texts")).content == uploading(reader, texts)


def test_a_file_that_is_named_is_read_whatever_its_name(reader, tmp_path):
    write_folder(tmp_path, files_named("README"))
    found = ok(ask(reader, f"file://{tmp_path}/README")).content
    assert found == ok(send(reader, MODEL, text_for("README"), "/importance", **OPTIONS)).content


def test_a_folder_without_text_is_refused_with_the_endings_that_count(reader, tmp_path):
    write_folder(tmp_path / "texts", files_named("README.md", "a.docx"))
    refused(ask(reader, f"file://{tmp_path}/texts"), 422, "empty_input", "`text`", ".jsonl")


@pytest.mark.parametrize("name", ["data.parquet", "data.arrow"])
def test_notes_beside_parquet_or_arrow_are_not_the_text(reader, tmp_path, name):
    write_folder(tmp_path / "texts", files_named("notes.md") | {name: bytes(1 << 20)})
    refused(ask(reader, f"file://{tmp_path}/texts"), 415, "unknown_format", "Parquet or Arrow")


def test_a_link_out_of_the_roots_is_refused_and_not_passed_over(reader, tmp_path, tmp_path_factory):
    write_folder(outside := tmp_path_factory.mktemp("outside"), files_named("b.txt"))
    write_folder(tmp_path / "texts", files_named("a.txt"))
    (tmp_path / "texts/b.txt").symlink_to(outside / "b.txt")
    refused(ask(reader, f"file://{tmp_path}/texts"), 403, "forbidden_source", "b.txt")


def test_a_data_set_gives_its_train_split_or_else_the_next_best(reader, hub):
    cases = [
        ("", ["data/train-0.jsonl", "data/train-1.jsonl"], ["data/test-0.jsonl", "stats.json"]),
        ("", ["en/train/0.txt"], ["en/validation/0.txt", "pretraining.txt"]),
        ("", ["contest.jsonl"], ["dev.jsonl", "NOTES.md"]),
        ("", ["valid.txt"], ["NOTES.md"]),
        ("", ["test/0.txt"], []),
        ("@main/b", ["b/test.txt"], ["a/train.txt"]),
        ("/test.txt", ["test.txt"], ["train.txt"]),
    ]
    for path, read, others in cases:
        hub.add("datasets/o/d", files_named("README.md", *others, *read), private=False)
        hub.served.clear()
        found = ok(ask(reader, f"hf://datasets/o/d{path}")).content
        assert sorted(hub.bytes_served()) == read
        assert found == uploading(reader, files_named(*read))


def test_only_the_start_of_a_large_file_is_fetched_and_its_size_is_no_limit(reader, hub):
    texts = {name: text_for(name) * 10_000 for name in ("0.jsonl", "1.jsonl")}
    hub.add("datasets/o/d", texts, private=False)
    assert min(map(len, texts.values())) > 4 << 20
    for path, names in ("", texts), ("/1.jsonl", ["1.jsonl"]):
        hub.served.clear()
        found = ok(ask(reader, f"hf://datasets/o/d{path}")).content
        assert found == uploading(reader, {name: text_for(name) * 100 for name in names})
        assert 0 < max(hub.bytes_served().values()) < 2 << 20


def test_a_host_without_ranges_is_held_to_the_largest_input(reader, hub):
    data = text_for("0.jsonl") * 10_000
    commit = hub.add("datasets/o/d", {"0.jsonl": data}, private=False).history()[-1].id
    hub.api.add(f"/datasets/o/d/resolve/{commit}/0.jsonl", serve(data, ranges=False))
    refused(ask(reader, "hf://datasets/o/d"), 413, "too_large", "--max-upload")


def test_of_very_many_files_some_are_taken_at_even_steps(reader, hub):
    names = [f"{number:04}.txt" for number in range(1024)]
    hub.add("datasets/o/d", files_named(*names), private=False)
    ok(ask(reader, "hf://datasets/o/d"))
    assert sorted(hub.bytes_served()) == names[::2]


@pytest.mark.parametrize("beside", [[], ["stats.json"]])
def test_a_data_set_of_parquet_is_sent_to_the_python_client(reader, hub, beside):
    files = files_named("README.md", *beside) | {"data/train-0.parquet": bytes(1 << 20)}
    hub.add("datasets/o/d", files, private=False)
    refused(ask(reader, "hf://datasets/o/d"), 415, "unknown_format", "Parquet", "Python client")
    assert not hub.bytes_served()


def test_a_missing_data_set_is_called_one(reader):
    refused(ask(reader, "hf://datasets/o/none"), 502, "source_failed", "data set", "HF_TOKEN")
