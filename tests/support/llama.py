"""What llama.cpp predicts, read from the file that llama-perplexity saves."""

import numpy as np

from bench import converter


def predictions(model, text, context, *flags):
    """The tokens of the text's first chunk, and log-probabilities after those of its second half
    but the last. llama.cpp cuts them off 16 below the largest."""
    saved = model.with_suffix(".logits")
    exact = ["-ctk", "f32", "-ctv", "f32", "-fa", "off"]
    sizes = ["-c", context, "-b", context, "--chunks", 1, "-t", 1]
    converter.run(
        "llama-perplexity",
        "-m",
        model,
        "-f",
        text,
        "--save-all-logits",
        saved,
        *exact,
        *sizes,
        *flags,
    )
    data = saved.read_bytes()
    _, vocabulary, chunks = np.frombuffer(data, "<i4", 3, 8)
    tokens = np.frombuffer(data, "<i4", context * chunks, 20)
    row = np.dtype(
        [("scale", "<f4"), ("least", "<f4"), ("steps", "<u2", vocabulary + vocabulary % 2)]
    )
    rows = np.frombuffer(data, row, offset=20 + tokens.nbytes)
    values = rows["steps"][:, :vocabulary] * rows["scale"][:, None] + rows["least"][:, None]
    return tokens.tolist(), values
