"""Real models as ONNX files, each with batches to calibrate on and others to judge on."""

import gzip
import re
import shutil
import wave
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file

PHOTOS = Path("/usr/share/backgrounds/mate/nature")
IMAGENET = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
SPEECH = Path("/usr/share/asterisk/sounds/en_US_f_Allison")


class Exported(NamedTuple):
    path: Path
    samples: list  # of batches
    judged: list


class First(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return self.model(x)[0]


def export(model, batches, path):
    """As PyTorch does by default, with external data. Half the batches are to judge on."""
    example = (torch.from_numpy(batches[0]),)
    torch.onnx.export(First(model).eval(), example, path, input_names=["x"], verbose=False)
    feeds = [{"x": batch} for batch in batches]
    return Exported(path, feeds[: len(feeds) // 2], feeds[len(feeds) // 2 :])


def crops(count, mean, deviation):
    """The two halves are of different photographs."""
    paths, random = sorted(PHOTOS.glob("*.jpg")), np.random.default_rng(0)
    batches = []
    for half in paths[::2], paths[1::2]:
        photos = [Image.open(path).convert("RGB").reduce(2) for path in half]
        for i in range(count):
            photo = photos[i % len(photos)]
            side = random.integers(min(photo.size) // 2, min(photo.size))
            left, top = (random.integers(size - side) for size in photo.size)
            crop = photo.resize((224, 224), box=(left, top, left + side, top + side))
            pixels = (np.asarray(crop) / 255 - mean) / deviation
            batches.append(np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], "f4"))
    return batches


def minilm(folder, count):
    """As published, in opset 11. It is calibrated on quotations, and judged on the Jargon File."""
    name = "Xenova/all-MiniLM-L6-v2"
    path = Path(shutil.copy(hf_hub_download(name, "onnx/model.onnx"), folder / "minilm.onnx"))
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    jargon = gzip.decompress(Path("/usr/share/doc/jargon-text/jargon.txt.gz").read_bytes()).decode()
    texts = (
        Path("/usr/share/games/fortunes/science").read_text().split("\n%\n"),
        [part for part in jargon[jargon.index(":baroque:") :].split("\n\n") if len(part) > 200],
    )
    settings = {"padding": True, "truncation": True, "max_length": 128, "return_tensors": "np"}
    samples, judged = (
        [dict(tokenizer(parts[8 * i : 8 * i + 8], **settings)) for i in range(count)]
        for parts in texts
    )
    return Exported(path, samples, judged)


def resnet(folder, count):
    """timm's ResNet-18, in the class of transformers that computes the same."""
    config = transformers.ResNetConfig(
        layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], num_labels=1000
    )
    renames = {
        r"^(conv|bn)1": r"resnet.embedder.embedder.\1",
        r"^layer(\d)": lambda m: f"resnet.encoder.stages.{int(m[1]) - 1}.layers",
        r"(conv|bn)(\d)": lambda m: f"layer.{int(m[2]) - 1}.{m[1]}",
        r"downsample\.0": "shortcut.conv",
        r"downsample\.1": "shortcut.bn",
        r"\.conv\.": ".convolution.",
        r"\.bn\.": ".normalization.",
        r"^fc": "classifier.1",
    }
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    for pattern, replacement in renames.items():
        weights = {re.sub(pattern, replacement, name): x for name, x in weights.items()}
    model = transformers.ResNetForImageClassification(config)
    model.load_state_dict(weights)
    return export(model, crops(count, *IMAGENET), folder / "resnet.onnx")


def vit(folder, count):
    model = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    return export(model, crops(count, 0.5, 0.5), folder / "vit.onnx")


def dino(folder, count):
    model = transformers.Dinov2Model.from_pretrained("facebook/dinov2-small")
    return export(model, crops(count, *IMAGENET), folder / "dino.onnx")


def whisper(folder, count):
    """Its encoder, on one speaker's telephone prompts, thirty seconds at a time."""
    name, rate = "openai/whisper-tiny", 16000
    sounds = []
    for path in sorted(SPEECH.glob("*.wav")):
        with wave.open(str(path)) as file:
            sound = np.frombuffer(file.readframes(file.getnframes()), "<i2") / 32768
            steps = np.arange(0, len(sound), file.getframerate() / rate)
            sounds.append(np.interp(steps, np.arange(len(sound)), sound))
    clips = np.concatenate(sounds)[: 2 * count * 30 * rate].reshape(2 * count, -1)
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(name)
    batches = [extractor(c, sampling_rate=rate, return_tensors="np").input_features for c in clips]
    encoder = transformers.WhisperModel.from_pretrained(name).encoder
    return export(encoder, batches, folder / "whisper.onnx")


MODELS = {
    "MiniLM": minilm,
    "ResNet-18": resnet,
    "ViT": vit,
    "Whisper's encoder": whisper,
    "DINOv2": dino,
}


def relative_errors(session, original, batches):
    """For each batch, the length of the first output's error over that of the output."""
    errors = []
    for batch in batches:
        ours, true = (each.run(None, batch)[0] for each in (session, original))
        counts = batch["attention_mask"] != 0 if "attention_mask" in batch else ...
        errors.append(np.linalg.norm((ours - true)[counts]) / np.linalg.norm(true[counts]))
    return np.array(errors)
