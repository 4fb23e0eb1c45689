"""GET /schemes says which formats can hold each scheme, and planning agrees."""

import pytest

from harness.files import npy, weights
from support import graphs, seeded

LLAMA = seeded.folder("Llama", num_hidden_layers=1)
INPUTS = {
    "safetensors": LLAMA,
    "raw": {"w.npy": npy(weights(16, 256))},
    "gguf": LLAMA,
    "compressed-tensors": LLAMA,
    "onnx": {"m.onnx": graphs.linear(128)[0].SerializeToString()},
}


@pytest.mark.parametrize("format", INPUTS)
def test_a_scheme_lists_a_format_unless_planning_refuses_the_pair(server, format):
    listed = server.get("/schemes").json()
    mixes = [mix for scheme in listed["schemes"] for mix in scheme["mixes"]]
    assert sorted(mix["name"] for mix in mixes) == sorted(listed["mixes"])
    named = listed["schemes"] + listed["presets"] + mixes
    assert {each for scheme in named for each in scheme["formats"]} == INPUTS.keys()

    def is_refused(name):
        target = {"target_bpw": 16} if name == "auto" else {}
        reply = server.send_files(
            INPUTS[format], scheme=name, format=format, dry_run=True, **target
        )
        # That a scheme needs text is no matter of the format.
        return not reply.is_success and "`text`" not in reply.json()["detail"]

    accepted = {name for name in {scheme["name"] for scheme in named} if not is_refused(name)}
    assert accepted == {scheme["name"] for scheme in named if format in scheme["formats"]}
