"""The whole of hebelnet-train on california: with no kernels cached, again, and on another table.

    python benchmarks/first_run.py [--device cpu] [--presets fast,auto]

$HEBELNET_DATA/tables holds the table. The other table has half its rows and two columns fewer.
Python's bytecode is cached beforehand. For Linux, where XDG_CACHE_HOME moves the kernels' cache.
"""

import argparse
import csv
import gzip
import json
import os
import tempfile
from pathlib import Path

from commands import measure

TARGET = "median_house_value"


def write_config(folder: Path, name: str, every: int, first_column: int) -> Path:
    data = {"target": TARGET}
    for part in "train", "test":
        source = Path(os.environ["HEBELNET_DATA"], "tables", "california", f"{part}.csv.gz")
        data[part] = f"{name}-{part}.csv"
        with gzip.open(source, "rt") as rows, (folder / data[part]).open("w", newline="") as file:
            csv.writer(file).writerows(row[first_column:] for row in [*csv.reader(rows)][::every])
    (path := folder / f"{name}.yaml").write_text(json.dumps({"data": data}))
    return path


def run(config: Path, preset: str, device: str, cache: Path) -> tuple[float, float, int]:
    """The command's seconds, those of training, and how many kernels it compiled."""
    os.environ.update(XDG_CACHE_HOME=str(cache), CUPY_CACHE_DIR=str(cache / "cupy"))
    before, out = len([*cache.rglob("*.*")]), Path(tempfile.mkdtemp(dir=config.parent))
    options = f"preset={preset}", "training.progress=false", "--device", device, "--out", out
    seconds = measure("train", config, *options).seconds
    training = json.loads((out / "metrics.json").read_text())["seconds"]
    return seconds, training, len([*cache.rglob("*.*")]) - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--presets", default="fast,auto")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = str(folder / "bytecode")
        whole, half = write_config(folder, "whole", 1, 0), write_config(folder, "half", 2, 2)
        run(half, "fast", args.device, folder / "unused")
        print(f"{'preset':<10}{'run':<15}{'seconds':>9}{'training':>10}{'compiled':>10}")
        for preset in args.presets.split(","):
            for name, config in ("first", whole), ("repeated", whole), ("another table", half):
                seconds, training, count = run(config, preset, args.device, folder / preset)
                print(f"{preset:<10}{name:<15}{seconds:>9.1f}{training:>10.2f}{count:>10}")


if __name__ == "__main__":
    main()
