"""hebelnet-predict."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from hebelnet.backends.devices import choose_device
from hebelnet.cli import file_options
from hebelnet.cli.common import Checkpoint, Device, Plugins, Version, load_plugins, run_command
from hebelnet.core.errors import InputError
from hebelnet.model.loading import load


def command(
    checkpoint: Checkpoint,
    data: Annotated[str, typer.Argument(metavar="DATA", help="A file or a named set.")],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="A .csv, .tsv or .parquet file. By default stdout.",
        ),
    ] = None,
    ids: Annotated[
        list[str] | None,
        typer.Option("--id", metavar="COLUMN", help="A column to copy over. May be repeated."),
    ] = None,
    layer: Annotated[
        int | None,
        typer.Option(metavar="N", help="Also write the activations of this layer, counted from 0."),
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Also write each column's share in each prediction.")
    ] = False,
    interval: Annotated[
        float | None,
        typer.Option(
            metavar="COVERAGE",
            help="Also write bounds that hold this share of the targets, such as 0.9.",
        ),
    ] = None,
    inputs: file_options.Inputs = None,
    delimiter: file_options.Delimiter = None,
    encoding: file_options.Encoding = None,
    header: file_options.Header = None,
    decimal: file_options.Decimal = None,
    date_format: file_options.DateFormat = None,
    missing: file_options.Missing = None,
    sheet: file_options.Sheet = None,
    device: Device = "auto",
    plugins: Plugins = None,
    _version: Version = False,
) -> None:
    """Write a row of predictions for each row of DATA, in the same order."""
    from hebelnet.config.raw import stored_data_config
    from hebelnet.data.writers.destination import PARQUET, table_writer
    from hebelnet.experiment.rows import open_rows  # here, so that --help answers at once
    from hebelnet.model.explain.drift import warn_of_drift
    from hebelnet.model.predictions import prediction_blocks

    for path in checkpoint, Path(data):
        if output and output.exists() and path.exists() and output.samefile(path):
            raise InputError(f"the predictions would overwrite {path}; choose another -o")
    load_plugins(plugins)
    model = load(checkpoint)
    config = stored_data_config(model)
    with table_writer(output) as write:
        rows = open_rows(
            model,
            config,
            data,
            target=[],
            inputs=inputs,
            delimiter=delimiter,
            encoding=encoding,
            header=header,
            decimal=decimal,
            date_format=date_format,
            missing=missing or None,
            sheet=sheet,
        )
        device, typed = choose_device(device), bool(output and output.suffix.lower() in PARQUET)
        write(prediction_blocks(model, rows, ids or (), layer, device, explain, interval, typed))
    warn_of_drift(model.preprocessing, rows, config.time if config else None)
    if output:
        print(f"wrote {len(rows):,} rows to {output}")


def main(argv: Sequence[str] | None = None) -> int:
    return run_command("hebelnet-predict", command, argv)


if __name__ == "__main__":
    sys.exit(main())
