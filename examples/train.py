"""A PyTorch loop whose checkpoints are quantized while it trains on.

python examples/train.py OUT
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

import quantd


def collect(job: quantd.Job, path: Path) -> str:
    result = job.wait()
    result.save(path)
    result.delete()
    return f"{path}: {result.compression_ratio:.1f} times smaller"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a folder for the checkpoints")
    parser.add_argument("--epochs", type=int, default=3)
    arguments = parser.parse_args()

    torch.manual_seed(0)
    inputs = torch.randn(1024, 64)
    targets = inputs.roll(1, dims=1)
    model = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.GELU(), torch.nn.Linear(256, 64))
    optimizer = torch.optim.SGD(model.parameters(), lr=2)

    with quantd.Client(progress=False) as client, ThreadPoolExecutor(1) as background:
        saved = []
        for epoch in range(1, arguments.epochs + 1):
            for x, y in zip(inputs.split(32), targets.split(32), strict=True):
                optimizer.zero_grad()
                loss = torch.nn.functional.mse_loss(model(x), y)
                loss.backward()
                optimizer.step()
            print(f"epoch {epoch}: loss {loss.item():.4f}")
            # In this thread: the weights must hold still until the server has them.
            job = client.submit(model.state_dict(), scheme="int4", group_size=64)
            saved.append(background.submit(collect, job, arguments.out / f"{epoch}.safetensors"))
        for future in saved:
            print(future.result())


if __name__ == "__main__":
    main()
