"""Training a blend into a folder, when its members are no single stack."""

from collections.abc import Callable
from dataclasses import replace

from hebelnet.core.deadline import Deadline
from hebelnet.core.files import save_or_divert
from hebelnet.model.ensemble import Ensemble
from hebelnet.training.checkpointing.folder import RunFolder, write_history
from hebelnet.training.fit_loop import renumbering
from hebelnet.training.logging.history import History, mean_history
from hebelnet.training.members import Members
from hebelnet.training.settings import TrainSettings


def fit_in_turns(
    members: Members,
    settings: TrainSettings,
    folder: RunFolder,
    resume: bool,
    fit: Callable[[Members, TrainSettings, RunFolder], list[History]],
) -> list[History]:
    """Each stack is a run of its own, in the folder stack-<n>. The whole is saved at the end."""
    stacks, deadline = members.by_shape(), Deadline.after(settings.time_limit)
    histories: dict[int, History] = {}
    for i, (places, stack) in enumerate(stacks.items()):
        stack = replace(stack, whole=Ensemble(stack.models))
        own = replace(
            renumbering(settings, places), time_limit=deadline.share(len(stacks) - i).left
        )
        found = fit(stack, own, RunFolder(folder.path / f"stack-{i}", resume, stack, own))
        histories |= dict(zip(places, found, strict=True))
    in_order = [histories[place] for place in sorted(histories)]
    if not members.ranks.rank:
        for path in folder.last, folder.best:
            save_or_divert(path, folder.model.save)
        write_history(folder.path, mean_history(in_order))
    return in_order
