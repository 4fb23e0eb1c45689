"""Inline JSON, against Python's parser."""

import json
import random

import numpy as np
import pytest

from harness.files import weights
from harness.server import refused

X = weights(6, 4).astype("f8")
ROWS = json.dumps(X.tolist())


@pytest.mark.parametrize(
    "text",
    [
        ROWS,
        "\ufeff " + json.dumps({"data": X.tolist()}, indent="\t").replace("\n", " \r\n"),
        '{"exclude": null, "\\u0064ata" : %s , "stats": true}' % ROWS,  # noqa: UP031
        json.dumps({"scheme": "int8", "tensors": {"tensor": X.tolist()}}),
    ],
)
def test_every_spelling_gives_the_same_result(server, text):
    assert server.blob(text.encode()) == server.blob(X.astype("f4"))


def test_tensors_keep_their_own_names_and_numbers(server):
    text = b'{"tensors": {"z\\"]:,": [[-0, 1E+1, 25e-2, 1e-300]], "data": 7, "a": [[1], [2]]}}'
    arrays = {'z"]:,': [[-0.0, 10, 0.25, 0]], "data": 7, "a": [[1], [2]]}
    assert server.blob(text) == server.blob(json.dumps({"tensors": arrays}).encode())
    shapes = {tensor["name"]: tensor["shape"] for tensor in server.job(text)["tensors"]}
    assert shapes == {name: list(np.shape(array)) for name, array in arrays.items()}


def test_a_damaged_list_is_judged_as_python_judges_it(server):
    draw = random.Random(1)
    for _ in range(300):
        text = list('{"data": [[10, -2.5, 3e1], [4, 0, 6], [7, 8, 9]]}')
        for _ in range(draw.randint(1, 2)):
            text[draw.randrange(10, len(text) - 1)] = draw.choice([*"[],,0-.e+ \0", "", "", ",1"])
        body = "".join(text).encode()
        try:
            values = np.array(json.loads(body)["data"], "f8")
        except json.JSONDecodeError:
            refused(server.send(body), 400, "invalid_json")
        except ValueError:
            refused(server.send(body), 422, "dimension_mismatch", "ragged")
        else:
            if np.abs(values).max() < 1e30:
                assert server.blob(body) == server.blob(values.astype("f4")), body


def test_a_fault_is_named_at_its_line_and_column(server):
    refused(server.send(b"[[1, 2],\n [3, 4],\n [5, NaN]]"), 400, "invalid_json", "line 3, column 8")
    refused(server.send(b"[1, 2, 1e999]"), 400, "invalid_json", "overflow")
    refused(server.send(b"[1\0, 2]"), 400, "invalid_json", "NUL")


def test_raw_values_may_look_like_a_large_tree(server):
    assert server.job(b"{" * (1 << 20), dtype="f16", shape="512,1024")["numel"] == 1 << 19
