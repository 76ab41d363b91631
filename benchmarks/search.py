"""A search of 64 trials of 5 folds on the adult table, beside the same fits one by one in PyTorch.

    HEBELNET_DATA=... python benchmarks/search.py [search.parallel=64 ...]

hebelnet's time is the whole command's, from the start of Python to the report. PyTorch's is
extrapolated from a few fits, and leaves out its start, reading and preprocessing.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
from workloads import WORKLOADS

SMALL = WORKLOADS["small"]
FOLDS = 5


def config(table: Path, trials: int, epochs: int, precision: str) -> dict:
    hidden = [{"type": "hidden", "units": n, "dropout": SMALL.dropout} for n in SMALL.widths[1:-1]]
    files = {part: str(table / f"{part}.csv.gz") for part in ("train", "test")}
    return {
        "data": {**files, "target": "income", "batch_size": SMALL.batch},
        "model": {"layers": [*hidden, {"type": "softmax"}]},
        "optimizer": {"type": "adamw"},
        "training": {"epochs": epochs, "precision": precision, "progress": False},
        "cross_validation": {"folds": FOLDS},
        "search": {
            "trials": trials,
            "space": {
                "optimizer.learning_rate": {"low": 1e-4, "high": 1e-2, "log": True},
                "optimizer.weight_decay": {"low": 1e-3, "high": 1, "log": True},
                "model.layers.*.dropout": {"low": 0, "high": 0.5},
            },
        },
    }


def time_command(path: Path, out: Path, overrides: list[str]) -> tuple[float, dict]:
    command = [sys.executable, "-m", "hebelnet.cli.train", path, *overrides, "--out", out]
    began = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True)
    seconds = time.perf_counter() - began
    if done.returncode:
        sys.exit(done.stderr)
    return seconds, json.loads((out / "metrics.json").read_text())


def torch_fit(x, y, fold: int, epochs: int, precision: str, graphed: bool) -> float:
    """One fit as in the search: the best epoch by validation, then the error on the fold."""
    import torch
    import torch.nn.functional as F
    from torch import nn

    device, rows = x.device, torch.arange(len(x), device=x.device)
    held_out, rest = rows[rows % FOLDS == fold], rows[rows % FOLDS != fold]
    validation, train = rest[: len(rest) // 10], rest[len(rest) // 10 :]
    widths, layers = (x.shape[1], *SMALL.widths[1:-1]), []
    for n_in, n_out in pairwise(widths):
        layers += [nn.Linear(n_in, n_out), nn.ReLU(), nn.Dropout(SMALL.dropout)]
    model = nn.Sequential(*layers, nn.Linear(widths[-1], 2)).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, fused=True, capturable=graphed)

    def step(batch):
        optimizer.zero_grad()
        with torch.autocast(device.type, torch.bfloat16, precision == "bf16", cache_enabled=False):
            loss = F.cross_entropy(model(x[batch]), y[batch])
        loss.backward()
        optimizer.step()

    batch = train[: SMALL.batch].clone()
    if graphed:
        side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            step(batch)
        torch.cuda.synchronize()
        with torch.cuda.graph(graph):
            step(batch)

    best, kept = np.inf, None
    for _ in range(epochs):
        model.train()
        for chosen in train[torch.randperm(len(train), device=device)].split(SMALL.batch):
            if not graphed:
                step(chosen)
            elif len(chosen) == SMALL.batch:
                batch.copy_(chosen)
                graph.replay()
        model.eval()
        with torch.no_grad():
            if (loss := F.cross_entropy(model(x[validation]), y[validation]).item()) < best:
                best, kept = loss, {name: w.clone() for name, w in model.state_dict().items()}
    model.load_state_dict(kept)
    with torch.no_grad():
        return (model(x[held_out]).argmax(1) != y[held_out]).float().mean().item()


def time_torch(table: Path, fits: int, total: int, epochs: int, precision: str) -> None:
    import pandas as pd
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.backends.cuda.matmul.allow_tf32 = precision != "fp32"
    frame = pd.read_csv(table / "train.csv.gz").sample(frac=1, random_state=0)
    y = torch.tensor(pd.factorize(frame.pop("income"))[0], device=device)
    numbers = frame.select_dtypes("number")
    frame[numbers.columns] = (numbers - numbers.mean()) / numbers.std()
    x = torch.tensor(pd.get_dummies(frame).to_numpy(np.float32), device=device).contiguous()
    for graphed in (False, True)[: 1 + (device == "cuda")]:
        torch_fit(x, y, 0, 1, precision, graphed)
        began = time.perf_counter()
        errors = [torch_fit(x, y, i % FOLDS, epochs, precision, graphed) for i in range(fits)]
        each = (time.perf_counter() - began) / fits
        print(
            f"PyTorch, {'steps as a CUDA graph' if graphed else 'eager'}: {each * total:.0f} s "
            f"(extrapolated from {fits} fits of {each:.2f} s; fold error {np.mean(errors):.2%})"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("overrides", nargs="*", help="for hebelnet-train")
    parser.add_argument("--trials", type=int, default=64)
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--precision", default="tf32", choices=["fp32", "tf32", "bf16"])
    parser.add_argument("--runs", type=int, default=2, help="the first may compile kernels")
    parser.add_argument("--fits", type=int, default=3, help="of PyTorch; 0 for none")
    parser.add_argument("--keep", type=Path, help="write the config to this file")
    args = parser.parse_args()
    table = Path(os.environ["HEBELNET_DATA"], "tables", "adult").resolve()

    with tempfile.TemporaryDirectory() as folder:
        path = args.keep or Path(folder, "adult.yaml")
        path.write_text(json.dumps(config(table, args.trials, args.epochs, args.precision)))
        for run in range(1, args.runs + 1):
            seconds, metrics = time_command(path, Path(folder, str(run)), args.overrides)
            search, folds = metrics["search"], metrics["cross_validation"]
            print(
                f"hebelnet on {metrics['device']}, run {run}: {seconds:.1f} s for the command, "
                f"{search['seconds']:.1f} s of them for {search['trials']} trials of {FOLDS} folds "
                f"({search['failed']} failed); best: fold error {folds['mean']['error']:.2%} "
                f"and test error {metrics['test']['error']:.2%}",
                flush=True,
            )
    if args.fits:
        time_torch(table, args.fits, args.trials * FOLDS, args.epochs, args.precision)


if __name__ == "__main__":
    main()
