"""Microseconds per step on sparse rows and on ids, beside PyTorch's sparse gradients.

    python benchmarks/sparse_rows.py [--device cpu] [--batch 256]
    python benchmarks/sparse_rows.py --memory [--units 256]

`rows` has 100,000 rows of 1,000,000 columns, with 50 non-zeros a row. `ids` has one column of
2,000,000 users and one of 100,000 items. A hidden layer and a softmax follow. PyTorch has
`EmbeddingBag(sparse=True)`, and its batches lie ready on the device.
"""

import argparse
import resource
import statistics
import time
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.sparse import csr_array

import hebelnet as hn
from hebelnet.data import DataProvider, Preprocessing
from hebelnet.layers import HiddenLayer, SoftmaxLayer
from hebelnet.optimizers import SGD, AdamW

ROWS, COLUMNS, ENTRIES, USERS, ITEMS, ID_WIDTH = 100_000, 1_000_000, 50, 2_000_000, 100_000, 16
ROUNDS, STEPS = 6, 50
rng = np.random.default_rng(0)


def sparse_rows() -> Any:
    columns = rng.integers(COLUMNS, size=ROWS * ENTRIES, dtype=np.int32)
    values = rng.random(len(columns), np.float32)
    x = csr_array((values, columns, np.arange(ROWS + 1, dtype=np.int32) * ENTRIES), (ROWS, COLUMNS))
    x.sum_duplicates()
    return x


def ids() -> dict[str, np.ndarray]:
    return {"user": rng.permutation(USERS), "item": rng.permutation(USERS) % ITEMS}


def first_rows(x: Any, start: int, stop: int) -> Any:
    return {name: v[start:stop] for name, v in x.items()} if isinstance(x, dict) else x[start:stop]


def built(x: Any, y: np.ndarray, units: int) -> hn.NeuralNet:
    encoder = Preprocessing(columns=dict.fromkeys(x, "id") if isinstance(x, dict) else None)
    model = hn.NeuralNet([HiddenLayer(units), SoftmaxLayer()], preprocessing=encoder)
    model.build(DataProvider(x, y))
    return model


def per_step(ends: list[float], steps: int) -> float:
    return statistics.median(b - a for a, b in pairwise(ends)) / steps * 1e6


def timed(step: Callable[[Any], Any], batches: list[Any]) -> float:
    """The first round warms up. Each ends by reading a loss, which waits for the device."""
    ends = []
    for _ in range(ROUNDS):
        float([step(batch) for batch in batches][-1])
        ends.append(time.perf_counter())
    return per_step(ends, len(batches))


def time_hebelnet(x: Any, y: np.ndarray, rule: str, args: argparse.Namespace) -> list[float]:
    """Inside `train`, and through a `Trainer` that gets SciPy's rows, or raw ids."""
    model, size, ends = built(x, y, args.units), args.batch, []
    optimizer = AdamW(1e-3) if rule == "adam" else SGD(0.01)
    data = DataProvider(first_rows(x, 0, ROWS), y[:ROWS], size)
    callbacks = [lambda _: ends.append(time.perf_counter())]
    hn.train(model, data, optimizer, 4, device=args.device, callbacks=callbacks, progress=False)
    trainer, starts = hn.Trainer(model, optimizer, args.device), range(0, ROWS - size, size)[:STEPS]
    batches = [(first_rows(x, i, i + size), y[i : i + size]) for i in starts]
    return [per_step(ends, -(-ROWS // size)), timed(lambda batch: trainer.step(*batch), batches)]


def time_torch(x: Any, y: np.ndarray, rule: str, args: argparse.Namespace) -> float:
    import torch
    from torch import nn

    has_ids, size = isinstance(x, dict), args.batch
    shapes = [(USERS, ID_WIDTH), (ITEMS, ID_WIDTH)] if has_ids else [(COLUMNS, args.units)]
    with torch.device(args.device):
        bags = nn.ModuleList(nn.EmbeddingBag(*shape, mode="sum", sparse=True) for shape in shapes)
        first = [nn.Linear(2 * ID_WIDTH, args.units)] if has_ids else []
        rest = nn.Sequential(*first, nn.ReLU(), nn.Linear(args.units, 2))
        batches = []
        for i in range(0, ROWS - size, size)[:STEPS]:
            rows = first_rows(x, i, i + size)
            parts = (
                [[v[:, None]] for v in rows.values()]
                if has_ids
                else [[rows.indices, rows.indptr[:-1], rows.data]]
            )
            batches.append(
                ([list(map(torch.tensor, p)) for p in parts], torch.tensor(y[i : i + size]))
            )
    if rule == "adam":
        rules = (
            torch.optim.SparseAdam(bags.parameters()),
            torch.optim.AdamW(rest.parameters(), fused=True),
        )
    else:
        rules = (torch.optim.SGD([*bags.parameters(), *rest.parameters()], 0.01),)

    def step(batch: Any) -> Any:
        vectors = torch.cat([bag(*part) for bag, part in zip(bags, batch[0], strict=True)], 1)
        (loss := nn.functional.cross_entropy(rest(vectors), batch[1])).backward()
        for each in rules:
            each.step()
            each.zero_grad()
        return loss.detach()

    return timed(step, batches)


def print_memory(args: argparse.Namespace) -> None:
    """For Linux. The whole process counts, with the rows themselves."""
    x, y = sparse_rows(), rng.integers(2, size=ROWS)
    model = built(x, y, args.units)
    hn.train(model, DataProvider(x, y, args.batch), AdamW(), 1, device="cpu", progress=False)
    peak, own = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024, 12 * COLUMNS * args.units
    print(f"peak {peak / 1e9:.2f} GB, of which {(peak - own) / 1e9:.2f} beside weights and state")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--units", type=int, default=64)
    parser.add_argument("--memory", action="store_true", help="of an epoch of `rows` on the CPU")
    args = parser.parse_args()
    if args.memory:
        return print_memory(args)
    print("| Input | Update | `train` | `Trainer` | PyTorch |\n" + "|---" * 5 + "|")
    for name, x in ("rows", sparse_rows()), ("ids", ids()):
        y = rng.integers(2, size=USERS if name == "ids" else ROWS)
        for rule in "adam", "sgd":
            times = *time_hebelnet(x, y, rule, args), time_torch(x, y, rule, args)
            print(f"| {name} | {rule} | {' | '.join(f'{us:,.0f}' for us in times)} |", flush=True)


if __name__ == "__main__":
    main()
