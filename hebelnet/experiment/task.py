"""What is to be learnt: by the output layer, by `data.task`, or else by the targets."""

import logging
from contextlib import suppress
from typing import cast

from hebelnet.config.sections.data import DataConfig
from hebelnet.core.errors import InputError, listing, require
from hebelnet.data import Provider
from hebelnet.data.provider import as_names, blocks_of
from hebelnet.data.tasks import Task, infer_tasks
from hebelnet.layers.heads.output import OutputLayer

log = logging.getLogger("hebelnet")


def check_task(task: Task | None, output: OutputLayer | None) -> None:
    if task and output:
        fitting = output.task_kinds()
        expected = f"{' or '.join(fitting)} with a {output.type_name} layer"
        require(task in fitting, "task", task, expected)


def target_types(config: DataConfig, output: OutputLayer | None) -> dict[str, str]:
    """How to read the targets, as far as that is stated. It settles a mix of numbers and words."""
    targets = as_names(config.target)
    kind = {"regression": "number"}.get(config.task or "")
    if output is not None:
        kind = kind or output.target_type(len(targets), config.task)
    elif config.task == "classification":
        kind = "label"
    return (dict.fromkeys(targets, kind) if kind else {}) | config.target_columns


def can_encode(output: OutputLayer, rows: Provider) -> bool:
    """Whether a trained layer knows all of the rows' targets."""
    with suppress(InputError):
        for block in blocks_of(rows, 1 << 16):
            output.encode(rows.read_targets(*block))
        return True
    return False


def settle_task(
    config: DataConfig, output: OutputLayer | None, train: Provider, trained: OutputLayer | None
) -> tuple[Task, dict[str, Task]]:
    """The task as a whole; and without an `output` layer, that of each target.

    A layer that was `trained` on these columns outranks what their values suggest, if it can.
    """
    first = train.read_targets(0, 1)
    each: dict[str, Task] = {}
    if output is not None:
        kinds = output.task_kinds(sum(y.size for y in first.values()))
        task = config.task if config.task in kinds else cast(Task, kinds[0])
        reason = "as the output layer says"
    else:
        inferred, each = infer_tasks(train, config.target_columns)
        task = config.task or inferred
        reason = "as stated" if config.task else "inferred; data.task overrides that"
        if task == "classification" and len(each) > 1 and inferred != "multilabel":
            task, each = "multitask", dict.fromkeys(each, task)  # two labels would be one-hot
        if trained and not config.task and can_encode(trained, train):
            task, reason = cast(Task, trained.task_kinds(len(first))[0]), "as in the checkpoint"
    if config.train:
        names = [repr(name) + (f" ({each[name]})" if each else "") for name in first]
        shown = ", ".join(names) if task == "multitask" else listing(first)
        log.info("task: %s of %s (%s)", task, shown, reason)
    return task, each
