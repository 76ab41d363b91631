"""The presets on a suite of tables, beside the stored errors of boosted trees.

    python benchmarks/suite.py [--tables ames,pol] [--device cpu] [--save FILE] [preset=best ...]
    python benchmarks/suite.py --saved FILE [--picture docs/suite.svg]

$HEBELNET_DATA/suite holds index.json, peers.json, and a folder for each table with train.csv.gz and
test.csv.gz. The error is 1 - AUC for two classes, the log loss for more, and the RMSE for numbers.
"""

import argparse
import json
import os
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

PEERS = {"lightgbm": "LightGBM", "catboost": "CatBoost", "lightgbm_tuned": "tuned LightGBM"}
ERRORS = {
    "binary": lambda scores: 1 - scores["auc"],
    "multiclass": lambda scores: scores["log_loss"],
    "regression": lambda scores: scores["rmse"],
}
Results = dict[str, dict[str, dict[str, float]]]
"""By method and table: the `error`, and the processor's `seconds`, which the peers' are too.

On a GPU, which does the work while the processor waits, the picture shows the `wall` time instead.
"""


def run(folder: Path, about: dict[str, Any], seed: int, args: argparse.Namespace) -> dict[str, Any]:
    """The test error, and the time from reading the files to scoring the test rows."""
    from hebelnet.config.raw import RawConfig
    from hebelnet.experiment.run import run_config

    task = "regression" if about["task"] == "regression" else "classification"
    data = {part: str(folder / f"{part}.csv.gz") for part in ("train", "test")}
    data |= {"target": about["target"], "task": task}
    finished: list[Any] = []
    with tempfile.TemporaryDirectory() as scratch:
        (config := Path(scratch, "table.yaml")).write_text(json.dumps({"seed": seed, "data": data}))
        began, used = time.perf_counter(), time.process_time()
        raw = RawConfig.read(config, ["training.progress=false", *args.overrides])
        _, metrics = run_config(raw, Path(scratch, "run"), args.device, on_finish=finished.append)
    times = {"seconds": time.process_time() - used, "wall": time.perf_counter() - began}
    errors = {
        part: ERRORS[about["task"]](metrics[part])
        for part in ("test", "out_of_fold")
        if part in metrics
    }
    weights = [c["weight"] for c in metrics.get("portfolio", {}).get("candidates", ())]
    return {
        "device": "CPU" if metrics["device"] == "cpu" else "GPU",
        "error": errors["test"],
        "out_of_fold": errors.get("out_of_fold"),
        "weights": weights,
        "coverage": coverage(finished[0]) if task == "regression" else None,
        **times,
    }


def coverage(run: Any) -> float:
    """The share of the test rows that the intervals hold, when asked for 90%."""
    (y,) = run.splits.test.read_targets(0, len(run.splits.test)).values()
    low, high = run.model.predict_interval(run.splits.test)
    return float(((low <= y) & (y <= high)).mean())


def means(runs: list[dict[str, Any]]) -> Results:
    """Over the seeds."""
    grouped: dict[str, dict[str, list[Any]]] = {}
    for each in runs:
        method = f"{each['method']}, {each['device']}"
        grouped.setdefault(method, {}).setdefault(each["table"], []).append(each)
    return {
        method: {
            table: {
                key: statistics.mean(each[key] for each in own)
                for key in ("error", "seconds", "wall")
            }
            for table, own in tables.items()
        }
        for method, tables in grouped.items()
    }


def ratios(own: dict[str, dict[str, float]], peer: dict[str, dict[str, float]]) -> list[float]:
    return [found["error"] / peer[table]["error"] for table, found in own.items()]


def median(own: dict[str, dict[str, float]], key: str = "seconds") -> float:
    return statistics.median(found[key] for found in own.values())


def print_summary(results: Results, peers: Results) -> None:
    print(f"| | Tables | {' | '.join(peers)} | Processor seconds | Seconds |\n" + "|---" * 7 + "|")
    for method, own in results.items():
        each = [ratios(own, peer) for peer in peers.values()]
        cells = [
            f"{statistics.geometric_mean(r):.3f} ({sum(x < 1 for x in r)} ahead)" for r in each
        ]
        print(
            f"| {method}",
            len(own),
            *cells,
            *(f"{median(own, key):.1f}" for key in ("seconds", "wall")),
            sep=" | ",
            end=" |\n",
        )


def draw(results: Results, peers: Results, path: Path) -> None:
    """Each method's error, as a part of plain LightGBM's, against its time on the median table."""
    from hebelnet.report.chart import BOTTOM, LEFT, RIGHT, TOP, Axis, Chart
    from hebelnet.report.markup import tag

    methods = results | peers
    on_gpu = {name for name in results if name.endswith("GPU")}
    x = {n: median(own, "wall" if n in on_gpu else "seconds") for n, own in methods.items()}
    y = {
        name: statistics.geometric_mean(ratios(own, peers["LightGBM"]))
        for name, own in methods.items()
    }
    title = "seconds on a GPU or on one CPU thread, median table"
    ends = min(x.values()), 4 * max(x.values())  # with room for the last name
    across = Axis.around(title, [*ends], kind="log", margin=0.1)
    chart = Chart(across, Axis.around("error, as a part of LightGBM's", [*y.values()], margin=0.12))
    groups = (peers, "second", 1), (results.keys() - on_gpu, "third", 1), (on_gpu, "first", -1)
    for group, colour, side in filter(lambda each: each[0], groups):
        names = sorted(group, key=x.__getitem__)
        chart.line([x[n] for n in names], [y[n] for n in names], f"{colour}.thin")
        chart.dots([x[n] for n in names], [y[n] for n in names], colour)
        for name in names:
            left, top = chart.x.place(x[name], LEFT, RIGHT), chart.y.place(y[name], BOTTOM, TOP)
            chart.marks.append(
                tag(
                    f"text.{colour}",
                    name,
                    x=f"{left + 5 * side:.0f}",
                    y=f"{top + 3 - 6 * side:.0f}",
                )
            )
    path.write_text(standalone(chart))


def standalone(chart: Any) -> str:
    """The chart's SVG, with the styles that it would take from the report's page."""
    style = (
        "svg{background:#fff;font:9px sans-serif}text{fill:#626b7c;text-anchor:middle}"
        "text.y{text-anchor:end;dominant-baseline:central}.grid{stroke:#e4e7ec}.axis{stroke:#b9c0cc}"
        ".first{fill:#2f62d9;color:#2f62d9}.second{fill:#d9591a;color:#d9591a}"
        "text.first{fill:#2f62d9;text-anchor:end}text.second{fill:#d9591a;text-anchor:start}"
        ".third{fill:#1d8a6a;color:#1d8a6a}text.third{fill:#1d8a6a;text-anchor:start}"
        "polyline.thin{fill:none;stroke:currentColor}"
    )
    inner = str(chart.draw()).partition("<svg")[2].rpartition("</svg>")[0]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="560"{inner}<style>{style}</style></svg>\n'
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="as for hebelnet-train")
    parser.add_argument("--tables", help="by default all")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--save", type=Path, help="add each run to this file, as a line of JSON")
    parser.add_argument("--saved", type=Path, help="sum up such a file, and run nothing")
    parser.add_argument("--picture", type=Path, help="an SVG file to draw")
    args = parser.parse_args()
    root = Path(os.environ.get("HEBELNET_DATA", ""), "suite").resolve()
    if not (root / "peers.json").is_file():
        parser.error("set HEBELNET_DATA to a folder that holds suite/peers.json")
    index, stored = (json.loads((root / f"{n}.json").read_text()) for n in ("index", "peers"))
    tables = args.tables.split(",") if args.tables else sorted(index)
    peers = {
        title: {table: stored[table][name] for table in tables} for name, title in PEERS.items()
    }

    runs = [*map(json.loads, args.saved.read_text().splitlines())] if args.saved else []
    method = " ".join(args.overrides).removeprefix("preset=") or "auto"
    for table, seed in [] if args.saved else ((t, s) for t in tables for s in range(args.seeds)):
        runs.append(
            {"method": method, "table": table, **run(root / table, index[table], seed, args)}
        )
        against = (
            f"{runs[-1]['error'] / own[table]['error']:.3f} of {name}"
            for name, own in peers.items()
        )
        held = f"; intervals hold {share:.1%}" if (share := runs[-1]["coverage"]) else ""
        print(f"{table}: {', '.join(against)}; {runs[-1]['wall']:.1f} s{held}", flush=True)
        if args.save:
            with args.save.open("a") as file:
                print(json.dumps(runs[-1]), file=file)
    print_summary(results := means([each for each in runs if each["table"] in tables]), peers)
    if args.picture:
        draw(results, peers, args.picture)


if __name__ == "__main__":
    main()
