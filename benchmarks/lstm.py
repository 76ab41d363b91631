"""Microseconds per training step of an LSTM classifier, beside PyTorch's, which runs on cuDNN.

    python benchmarks/lstm.py [--precisions bf16] [--batch 100] [--steps 28] [--units 128] ...

A step gathers a shuffled batch from data on the device, runs a bidirectional LSTM and a softmax on
its last states forward and backward, and takes an AdamW update. All rows are of full length, which
spares PyTorch the packing. Figures are medians over five epochs, after one that compiles.
"""

import argparse
import statistics
import time
from itertools import pairwise

import numpy as np

EPOCHS, BATCHES, CLASSES = 6, 100, 10
Trace = list[tuple[float, float]]  # the time and the loss at each epoch's end


def make_data(w: argparse.Namespace) -> tuple[np.ndarray, np.ndarray]:
    """One Gaussian cloud per class, so the loss must fall."""
    rng, shape = np.random.default_rng(0), (w.steps, w.features)
    y = rng.integers(CLASSES, size=w.batch * BATCHES)
    centres = 0.3 * rng.standard_normal((CLASSES, *shape), np.float32)
    return centres[y] + rng.standard_normal((len(y), *shape), np.float32), y


def trace_hebelnet(w: argparse.Namespace, precision: str) -> Trace:
    import hebelnet as hn
    from hebelnet.data import DataProvider
    from hebelnet.layers import LSTMLayer, SoftmaxLayer
    from hebelnet.optimizers import AdamW

    trace: Trace = []
    hn.train(
        hn.NeuralNet([LSTMLayer(w.units, bidirectional=True), SoftmaxLayer()]),
        DataProvider(*make_data(w), batch_size=w.batch),
        AdamW(1e-3),
        epochs=EPOCHS,
        precision=precision,
        callbacks=[lambda e: trace.append((time.perf_counter(), e.metrics["train_loss"]))],
        progress=False,
    )
    return trace


def trace_torch(w: argparse.Namespace, precision: str, graphed: bool) -> Trace:
    """In place of bf16 it takes fp16, weights and all: only that is sure to reach cuDNN."""
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    dtype = torch.float16 if precision == "bf16" else torch.float32
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision != "fp32"
    x, y = (torch.from_numpy(a).to(device) for a in make_data(w))
    x = x.transpose(0, 1).contiguous().to(dtype)  # steps first, as cuDNN takes them
    lstm = torch.nn.LSTM(w.features, w.units, bidirectional=True, device=device, dtype=dtype)
    top = torch.nn.Linear(2 * w.units, CLASSES, device=device, dtype=dtype)
    parameters = [*lstm.parameters(), *top.parameters()]
    optimizer = torch.optim.AdamW(parameters, 1e-3, eps=1e-4, fused=True, capturable=graphed)
    rows = torch.arange(w.batch, device=device)

    def step() -> torch.Tensor:
        optimizer.zero_grad()
        last = lstm(x[:, rows])[1][0]
        loss = torch.nn.functional.cross_entropy(top(last.transpose(0, 1).flatten(1)), y[rows])
        loss.backward()
        optimizer.step()
        return loss.detach()

    if graphed:
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(3):
                step()
        torch.cuda.synchronize()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            loss = step()

    def epoch() -> float:
        for batch in torch.randperm(len(y), device=device).view(BATCHES, -1):
            rows.copy_(batch)
            last = graph.replay() if graphed else step()
        return float(loss if graphed else last)

    return [(time.perf_counter(), own) for own in (epoch() for _ in range(EPOCHS))]


TRAINERS = {
    "hebelnet": trace_hebelnet,
    "torch-eager": lambda w, precision: trace_torch(w, precision, graphed=False),
    "torch-graph": lambda w, precision: trace_torch(w, precision, graphed=True),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"batch": 100, "steps": 28, "features": 28, "units": 128}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--precisions", default="tf32,bf16", help="of fp32, tf32, bf16")
    parser.add_argument("--trainers", default=",".join(TRAINERS))
    w = parser.parse_args()
    if unknown := set(w.trainers.split(",")) - set(TRAINERS):
        parser.error(f"unknown trainers: {', '.join(unknown)}")
    print(
        "| Trainer | Precision | Microseconds per step | First and last loss |\n|---|---|---|---|"
    )
    for trainer in w.trainers.split(","):
        for precision in w.precisions.split(","):
            trace = TRAINERS[trainer](w, precision)
            step = statistics.median(b[0] - a[0] for a, b in pairwise(trace)) / BATCHES
            losses = f"{trace[0][1]:.3f}, {trace[-1][1]:.3f}"
            print(f"| {trainer} | {precision} | {step * 1e6:.0f} | {losses} |", flush=True)


if __name__ == "__main__":
    main()
