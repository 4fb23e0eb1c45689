"""What PyTorch checkpoints may hold, sound and damaged."""

import pickle

from harness.files import weights
from support.archives import call, named, ops, tensor

S = weights(240)
W = tensor((6, 40), (40, 1))
OPTIMIZER = {"state": {0: {"exp_avg": W}}, "param_groups": [{"lr": 0.1}]}
PUT, GET = pickle.BINPUT, pickle.BINGET

PAIRS = call("collections.OrderedDict", [["w", W]])
LAYOUTS = [
    (W, ["tensor"], None),
    ([W, W], ["0", "1"], None),
    ({"a.w": W, "model": W, "rng_state.w": W}, ["a.w", "model", "rng_state.w"], None),
    (PAIRS, ["w"], None),
    ({"epoch": 3, "state_dict": {"w": W}, "opt": OPTIMIZER}, ["w"], "'epoch', 'opt'"),
    ({"step": 1, "ema": {"w": W}, "model": {"w": W}}, ["w"], "'ema', 'step'"),
    ({"state": {"model": {"w": W, "n": 1}, "loss": W}}, ["w"], "'state.loss', 'state.model.n'"),
    ({"mine": {"w": W}, "rng_state": W, "opts": [OPTIMIZER]}, ["w"], "'rng_state', 'opts'"),
    ({"g": {"w": W}, "d": {"w": W, 7: [W]}, "o": OPTIMIZER}, ["g.w", "d.w", "d.7.0"], "'o'"),
    ({"w": W} | dict.fromkeys(range(100, 5100)), ["w"], "and 4949 more"),
]


def doubled(value, times):
    return ops(value) + (PUT + b"\0" + GET + b"\0" + pickle.TUPLE2) * times


def wrapped(value, times):
    return wrapped(call("torch._utils._rebuild_parameter", value), times - 1) if times else value


BAD_PICKLES = [
    (b"}" + PUT + b"\0" + ops({"w": W, "me": GET + b"\0"})[1:], 400, "'me' contains itself"),
    (b"}" + PUT + b"\0" + ops({"w": W, "model": GET + b"\0"})[1:], 400, "contains itself"),
    (doubled((W, *[None] * 50), 40), 413, "500000 entries"),
    (W + pickle.TUPLE1 * 100_000, 413, "64 deep"),
    (b"N0" * 4_000_001, 413, "8000000 opcodes"),
    ({"n" * 513: W}, 413, "512 bytes"),
    ({"a\0b": W}, 400, "zero byte"),
    ({b"U\1\xff": W}, 400, "UTF-8"),
    (tensor((1 << 20, 1 << 20), (0, 0)), 413, "1100 times"),
    (tensor((1 << 40, 1 << 40), (0, 0)), 413, "2^48"),
    (tensor((1,) * 17, (1,) * 17), 413, "16 dimensions"),
    (tensor((6, 40), (40, 1), 1), 400, "cut short"),
    (tensor((5, 2), (1 << 62, 1)), 400, "cut short"),
    (tensor((2,), (1,), 1 << 62), 400, "offset"),
    (tensor((2,), (-1,), 5), 400, "strides"),
    (tensor((2, 2), (1,)), 400, "strides"),
    (tensor((2,), (1,), key="1"), 400, "data/1 is missing"),
    (tensor((2,), (1,), 0, {"neg": True}, dtype="i8"), 422, "resolve_neg"),
    (W.replace(b"Float", b"ComplexDouble"), 422, "ComplexDoubleStorage"),
    (call("torch._utils._rebuild_tensor_v2"), 400, "no storage"),
    (wrapped(1, 1), 400, "not a tensor"),
    (wrapped(W, 20), 400, "not a tensor"),
    (OPTIMIZER, 422, "no tensors"),
    (pickle.BINBYTES8 + b"\xff" * 8, 400, "cut short"),
    (b"cno end", 400, "cut short"),
    (b"N" + pickle.LONG_BINPUT + b"\xff" * 4, 400, "memo index"),
    (GET + b"\7", 400, "missing memo entry"),
    (b"N(" + pickle.TUPLE1, 400, "not there"),
    (b"Nt", 400, "not there"),
    (b"}(Nu", 400, "without a value"),
    (b"NNa", 400, "other than a list"),
    (named("os.mkdir") + b"Nb", 400, "non-object"),
    (b"(ios\nmkdir\n", 400, "opcode 0x69"),
]
