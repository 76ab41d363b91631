"""The models of one call to `train`, each with its data and its optimizer."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from hebelnet.backends import Ops
from hebelnet.core.errors import InputError, require, require_count, require_flag
from hebelnet.data import Provider
from hebelnet.data.split import split_again
from hebelnet.data.subset import weighted_rows
from hebelnet.model.ensemble import Ensemble
from hebelnet.model.neural_net import NeuralNet, members_of
from hebelnet.model.stack import form, own_fitted
from hebelnet.optimizers import Optimizer
from hebelnet.training.distributed.ranks import ALONE, Ranks
from hebelnet.training.distributed.shard import Shard
from hebelnet.training.feed.resident import should_stream

EXAMPLES: dict[type, str] = {
    NeuralNet: "a NeuralNet",
    Provider: "a provider, such as DataProvider(x, y)",
    Optimizer: "an optimizer, such as SGD(0.1)",
}


@dataclass(frozen=True)
class Members:
    """Lists with an entry for each model. Without validation, that list is empty.

    `whole` is the model or ensemble that they make up; a plain list has none.
    """

    models: list[NeuralNet]
    data: list[Provider]
    optimizers: list[Optimizer]
    validation: list[Provider]
    whole: NeuralNet | None = None
    ranks: Ranks = ALONE
    places: Sequence[int] = ()  # of each model, or of its blend, in the caller's list
    has_blend: bool = False
    one_by_one: bool = False

    @classmethod
    def of(
        cls, model: object, data: object, optimizer: object, validation: object, ranks: Ranks
    ) -> Self:
        """From `train`'s arguments, each of which is one for all or a list."""
        whole = model if isinstance(model, NeuralNet) else None
        count = len(model) if isinstance(model, list | tuple) else 1
        given = _each("model", model, NeuralNet, count)
        for ensemble in (each for each in given if isinstance(each, Ensemble)):
            ensemble.ready_for_training()
        # In a list, a blend's members share what stands in its place in the other lists.
        groups = [members_of(m) if whole or m.member_weights else [m] for m in given]
        models = [member for group in groups for member in group]
        places = [*range(len(models))] if whole else [i for i, g in enumerate(groups) for _ in g]

        def spread(key: str, items: object, kind: type) -> list[Any]:
            listed = _each(key, items, kind, places[-1] + 1)
            return [listed[place] for place in places]

        return cls(
            models,
            _weighted(spread("data", data, Provider)),
            spread("optimizer", optimizer, Optimizer),
            [] if validation is None else _weighted(spread("validation", validation, Provider)),
            whole,
            ranks,
            places,
            any(each.member_weights for each in given),
        )

    def __post_init__(self) -> None:
        if any(isinstance(model, Ensemble) for model in self.models):
            raise InputError("an Ensemble is a stack already; train it alone, not in a list")
        if len({id(model.layers[-1]) for model in self.models}) < len(self.models):
            raise InputError("a model is in the list twice; make a NeuralNet for each place")
        for provider in self.data:
            require_count("batch_size", provider.batch_size)
            require_flag("shuffle", provider.shuffle)
            if provider.stream is not None:
                require_flag("stream", provider.stream)
        for key in "batch_size", "stream":
            found = {getattr(provider, key) for provider in self.data}
            require(len(found) == 1, key, found, "the same for models trained together")

    def for_device(self, ops: Ops) -> "Members":
        """A blend's members each encode rows in their own way, so they cannot share a stream."""
        if not self.has_blend:
            return self
        streams = self.data[0].stream
        if all(model.is_built for model in self.models):
            streams = should_stream(list(map(NeuralNet.encoded, self.models, self.own_data())), ops)
        return replace(self, one_by_one=bool(self.ranks.most([bool(streams)])[0]))

    def by_shape(self, has_folder: bool = False) -> dict[tuple[int, ...], "Members"]:
        """Built models, by their places, in groups that can be one stack.

        Preprocessing that was fitted on other rows may have found other categories or gaps, a
        user's layer other statistics, and a blend's members may differ in their layers.
        """
        groups: dict[Hashable, list[int]] = {}
        for place, model in enumerate(self.models):
            encoder = model.preprocessing
            layout = (
                encoder.width,
                encoder.numbers,
                len(encoder.embedding_sizes),
                len(encoder.id_sizes),
            )
            layers = self.has_blend and repr(form(model.network()))
            fitted = has_folder or own_fitted(model.network())  # a folder holds one stack
            key = place if self.one_by_one else (layout, layers, fitted)
            groups.setdefault(key, []).append(place)
        lists: list[list[Any]] = [self.models, self.data, self.optimizers, self.validation]
        parts: Any = {
            tuple(places): [items and [items[i] for i in places] for items in lists]
            for places in groups.values()
        }
        return {
            places: replace(Members(*part), whole=self.whole, ranks=self.ranks)
            for places, part in parts.items()
        }

    def own_data(self) -> list[Provider]:
        """The training rows of this rank."""
        if self.ranks.size == 1:
            return self.data
        shards = {id(rows): Shard(rows, self.ranks.rank, self.ranks.size) for rows in self.data}
        return [shards[id(rows)] for rows in self.data]

    def check_memory(self, ops: Ops) -> None:
        """Refuse at once what surely cannot fit: the weights, their state and a batch's outputs."""
        arrays = [parameter.value for parameter in self.models[0].parameters().values()]
        weights = sum(array.size for array in arrays) * (1 + len(self.optimizers[0].slots))
        activations = sum(array.shape[1] for array in arrays if array.ndim == 2)
        rows = min(self.data[0].batch_size, len(self.data[0])) // self.ranks.size
        needed = 4 * len(self.models) * (weights + activations * rows)
        if needed > 1 << 26 and needed > (free := ops.free_bytes()):
            raise InputError(
                f"the model is too large for {ops.device}: training needs over {needed / 1e9:,.1f} "
                f"GB, and {free / 1e9:,.1f} GB are free; use fewer units or a smaller batch_size"
            )


def _weighted(providers: list[Provider]) -> list[Provider]:
    """The providers without their rows of weight 0. Models that share one still do.

    Unshuffled batches stay as the user laid them out, which is how a `Trainer` would get them.
    """
    distinct = {id(provider): provider for provider in providers}
    distinct = {key: split_again(provider) for key, provider in distinct.items()}
    weighted = {key: weighted_rows(p) if p.shuffle else p for key, p in distinct.items()}
    return [weighted[id(provider)] for provider in providers]


def _each(key: str, given: object, kind: type, count: int) -> list[Any]:
    listed = isinstance(given, list | tuple)
    items = list(given) if isinstance(given, list | tuple) else [given] * count
    if not (0 < count == len(items) and all(isinstance(item, kind) for item in items)):
        found = f"the class {given.__name__}" if isinstance(given, type) else type(given).__name__
        raise InputError(
            f"{key} must be {EXAMPLES[kind]}, or a list with one for each model, not {found}"
            + f" of {len(items)}" * listed
        )
    return items
