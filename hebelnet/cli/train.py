"""hebelnet-train."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from hebelnet.cli.common import DEVICE_OPTION, Plugins, load_plugins, run_command
from hebelnet.cli.scores import headline


def command(
    config: Annotated[Path, typer.Argument(metavar="CONFIG", help="A YAML file.")],
    overrides: Annotated[
        list[str] | None,
        typer.Argument(metavar="KEY=VALUE", help="Changes to it, such as training.epochs=20."),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The run's folder. By default runs/<name>-<time>."),
    ] = None,
    device: Annotated[str | None, DEVICE_OPTION] = None,
    resume: Annotated[
        bool,
        typer.Option("--resume", help="Go on with the run in --out, or the newest of this name."),
    ] = False,
    plugins: Plugins = None,
) -> None:
    """Train the network that a config describes, and score it on the test rows."""
    from hebelnet.config.run import run_config  # here, so that --help answers at once
    from hebelnet.config.schema import Draft

    load_plugins(plugins)
    folder, metrics = run_config(Draft.read(config, overrides or ()), out, device, resume)
    print(
        f"trained {metrics['epochs']} epochs on {metrics['dataset']} in {metrics['seconds']:.2f} s "
        f"({metrics['device']}); the best was epoch {metrics['best_epoch']}"
    )
    for key, label in ("test", "test"), ("test_best", "test of best.h5"):
        if metrics.get(key):
            print(f"{label}: {headline(metrics[key])}")
    print(f"model: {folder / ('last.h5' if 'test_best' in metrics else 'best.h5')}")


def main(argv: Sequence[str] | None = None) -> int:
    return run_command("hebelnet-train", command, argv)


if __name__ == "__main__":
    sys.exit(main())
