"""Several output layers on one trunk."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate, pairwise
from typing import Any, Self, cast

import numpy as np

from hebelnet.backends import Array, Ops
from hebelnet.backends.sparse import Sparse
from hebelnet.core.errors import InputError, listing, require, require_list, require_range
from hebelnet.core.registry import is_built_in
from hebelnet.layers.base import Context, Gradients, Layer, Sample
from hebelnet.layers.chain import Chain, merge, run_backward, run_forward
from hebelnet.layers.heads.averaging import MemberWeights
from hebelnet.layers.heads.base import Measures, TaskPart
from hebelnet.layers.heads.device_targets import DeviceEncoder, Encoded
from hebelnet.layers.heads.output import OutputLayer, run_loss
from hebelnet.layers.heads.targets import Targets, as_matrix


class MultitaskTopLayer(OutputLayer, name="multitask"):
    """Several output layers on one trunk. The loss is the sum of theirs, times `task_weights`.

    The heads take the targets in order, one each; or `targets` names each head's column or
    columns. A missing label (NaN or None) leaves its row out of that task alone. Predictions are
    dicts by task, and a task's metrics are called "<task>.<metric>".
    """

    lazy = True
    fitted = ("tasks", "target_widths")

    def __init__(
        self,
        heads: Sequence[Layer],
        task_weights: Sequence[float] | None = None,
        targets: Sequence[str | Sequence[str]] | None = None,
    ) -> None:
        expected = "a list of output layers, such as softmax, logistic and regression"
        require_list("heads", heads, expected)
        require(all(map(_is_single_head, heads)), "heads", heads, expected)
        self.heads = cast(list[OutputLayer], Chain(heads).layers)
        for key, given in ("task_weights", task_weights), ("targets", targets):
            if given is not None:
                require_list(key, given, f"a list as long as the {len(heads)} heads", len(heads))
        self.task_weights = [1.0] * len(heads) if task_weights is None else list(task_weights)
        for weight in self.task_weights:
            require_range("task_weights", weight)
        require(any(self.task_weights), "task_weights", task_weights, "above 0 for some head")
        named = [] if targets is None else targets
        self.tasks = [[str(name) for name in np.ravel(columns)] for columns in named]
        require(all(self.tasks), "targets", targets, "at least one column for each head")
        self.target_widths: list[int] = []

    def arguments(self) -> dict[str, Any]:
        """No weight options: the heads hold the weights."""
        return Layer.arguments(self)

    def initialize(self, rng: np.random.Generator, sample: Sample) -> None:
        for head in self.heads:
            head.initialize(rng, sample)

    def build(self, n_in: int) -> int:
        self.widths = []
        for name, head in zip(self.names, self.heads, strict=True):
            with _in_task(name):
                self.widths.append(head.build(n_in))
        return self.n_out()

    def n_out(self) -> int:
        return sum(self.widths)

    def takes_sparse(self) -> bool | None:
        return all(is_built_in(head) for head in self.heads)

    def feed_forward(self, x: Array, ctx: Context) -> tuple[Array, Any]:
        outputs, caches = zip(*(run_forward(head, x, ctx) for head in self.heads), strict=True)
        return ctx.ops.concatenate(outputs), caches

    def backprop(self, df_output: Array, cache: Any, ctx: Context) -> tuple[Array, Gradients]:
        parts = zip(self.heads, self.by_head(df_output), cache, strict=True)
        df_inputs, gradients = zip(*(run_backward(*part, ctx) for part in parts), strict=True)
        is_last = ctx.training and isinstance(cache[0], Sparse)  # whose gradient would be dense
        return None if is_last else ctx.ops.add(df_inputs), merge(gradients, ctx.ops)

    def loss(
        self, z: Any, targets: Array, loss_weights: Array, ctx: Context
    ) -> tuple[Array, Array]:
        losses, slopes = [], []
        for i, (head, z_i, t_i) in enumerate(self._parts(z, targets)):
            loss, df_z = run_loss(head, z_i, t_i, loss_weights[:, :, i : i + 1], ctx)
            losses.append(loss)
            slopes.append(df_z)
        return ctx.ops.concatenate(losses), ctx.ops.concatenate(slopes)

    @property
    def names(self) -> list[str]:
        """What each task is called: its target's name, or its targets' names joined by "+"."""
        names = ["+".join(columns) for columns in self.tasks]
        return [f"{n}_{i}" if names.count(n) > 1 else n for i, n in enumerate(names)]

    def by_head(self, z: Array) -> list[Array]:
        """Each head's columns of the output, or of its gradient."""
        return _split(z, self.widths)

    def observe(self, y: Targets) -> None:
        y = self._by_column(y)
        if not self.tasks and len(y) != len(self.heads):
            raise InputError(
                f"there are {len(y)} targets for {len(self.heads)} heads; say which head takes "
                "which in the multitask layer's targets"
            )
        self.tasks = self.tasks or [[name] for name in y]
        if unused := y.keys() - {name for columns in self.tasks for name in columns}:
            raise InputError(f"no head takes the target {listing(sorted(unused))}")
        parts = self._targets(y)
        given = [sum(int(np.prod(v.shape[1:])) for v in part.values()) for part in parts]
        self.target_widths = [h.encoded_width(n) for h, n in zip(self.heads, given, strict=True)]
        for name, head, part in zip(self.names, self.heads, parts, strict=True):
            with _in_task(name):
                head.observe(part)

    def encode(self, y: Targets) -> tuple[np.ndarray, np.ndarray]:
        encoded = []
        parts = self._targets(self._by_column(y))
        for name, head, part, width in zip(
            self.names, self.heads, parts, self.target_widths, strict=True
        ):
            with _in_task(name):
                encoded.append(head.encode(part))
                if (found := encoded[-1][0].shape[1]) != width:
                    raise InputError(f"{found} target columns, but training had {width}")
        targets, weights = zip(*encoded, strict=True)
        return np.hstack(targets), np.hstack(weights)

    def make_device_encoder(self, columns: int, ops: Ops) -> DeviceEncoder | None:
        places = self._places(columns)
        if places is None or list(map(len, places)) != self.target_widths:
            return None
        found = (h.device_encoder(len(p), ops) for h, p in zip(self.heads, places, strict=True))
        if len(encoders := list(filter(None, found))) < len(self.heads):
            return None

        def encode(y: Array) -> Encoded:
            parts = (f(_take(y, p, ops)) for f, p in zip(encoders, places, strict=True))
            targets, weights, invalid = zip(*parts, strict=True)
            anywhere = ops.map(np.minimum, ops.add(invalid), 1.0)
            return ops.concatenate(targets), ops.concatenate(weights), anywhere

        return encode

    def example_targets(self, rows: int, outputs: int | None) -> np.ndarray | None:
        """Only for heads that take a matrix's columns in order, and know their own widths."""
        outputs = outputs if len(self.heads) == 1 else None
        parts = [head.example_targets(rows, outputs) for head in self.heads]
        known = {str(i): part for i, part in enumerate(parts) if part is not None}
        return None if self.tasks or len(known) < len(parts) else as_matrix(known)

    def task_parts(self, target_names: Sequence[str]) -> list[TaskPart]:
        columns = _slices(self.widths), _slices(self.target_widths)
        return list(map(TaskPart, self.names, self.heads, self.tasks, *columns))

    def task_kinds(self, columns: int = 1) -> tuple[str, ...]:
        classifies = all("classification" in head.task_kinds() for head in self.heads)
        return ("multitask", "classification") if classifies else ("multitask",)

    def target_type(self, columns: int, task: str | None) -> str | None:
        return "label" if task == "classification" else None

    def output_signature(self) -> list[Any]:
        return [type(self), self.tasks, [head.output_signature() for head in self.heads]]

    def pool_outputs(self, heads: Sequence[Self], z: Array, weights: MemberWeights) -> Array:
        tasks = zip(zip(*(top.heads for top in heads), strict=True), self.by_head(z), strict=True)
        pooled = [peers[0].pool_outputs(peers, z_i, weights) for peers, z_i in tasks]
        return np.concatenate(pooled, axis=1)

    def output_spread(self, heads: Sequence[Self], outputs: Sequence[Array]) -> dict[str, Any]:
        return {
            task.name: task.head.output_spread(
                [top.heads[i] for top in heads], [z[:, task.outputs] for z in outputs]
            )
            for i, task in enumerate(self.task_parts(()))
        }

    def predict(self, z: Array) -> dict[str, Any]:
        return self._from_each_head("predict", z)

    def probabilities(self, z: Array) -> dict[str, Any]:
        return self._from_each_head("probabilities", z) or super().probabilities(z)

    def variance(self, z: Array) -> dict[str, Any]:
        return self._from_each_head("variance", z) or super().variance(z)

    def output_scale(self) -> np.ndarray:
        heads = zip(self.heads, self.widths, strict=True)
        return np.hstack([np.broadcast_to(head.output_scale(), width) for head, width in heads])

    def measures(self, z: np.ndarray, targets: np.ndarray, w: np.ndarray, top_k: int) -> Measures:
        measures: Measures = {}
        for task, (head, z_i, t_i) in zip(self.names, self._parts(z, targets), strict=True):
            known = w[:, None] * ~np.isnan(t_i).all(axis=1, keepdims=True)
            measures[f"{task}.loss"] = functools.partial(_task_loss, head, z_i, t_i, known)
            of_task = head.measures(z_i, t_i, w, top_k)
            measures |= {f"{task}.{name}": measure for name, measure in of_task.items()}
        return measures

    def _parts(self, z: Array, targets: Array) -> Iterator[tuple[OutputLayer, Array, Array]]:
        columns = self.by_head(z), _split(targets, self.target_widths)
        return zip(self.heads, *columns, strict=True)

    def _from_each_head(self, method: str, z: Array) -> dict[str, Any]:
        results = {}
        for name, head, z_i in zip(self.names, self.heads, self.by_head(z), strict=True):
            with suppress(InputError):  # not every head has probabilities or a variance
                results[name] = getattr(head, method)(z_i)
        return results

    def _by_column(self, y: Targets) -> Targets:
        """One unnamed matrix stands for its columns, called "0", "1", ..."""
        if list(y) == ["target"] and y["target"].ndim == 2 and len(self.heads) > 1:
            return {str(i): column for i, column in enumerate(y["target"].T)}
        return y

    def _places(self, columns: int) -> list[list[int]] | None:
        """Each head's columns in a matrix of all targets; None if only their names could tell."""
        names = [name for task in self.tasks for name in task]
        if len(names) == 1:
            return [list(range(columns))]
        if self.arguments().get("targets") is None:
            return [[i] for i in range(columns)]
        numbered = set(names) == set(map(str, range(columns)))
        return [list(map(int, task)) for task in self.tasks] if numbered else None

    def _targets(self, y: Targets) -> list[Targets]:
        if missing := [name for columns in self.tasks for name in columns if name not in y]:
            raise InputError(f"there is no target {listing(missing)}, only {listing(y)}")
        return [{name: y[name] for name in columns} for columns in self.tasks]


def _split(x: Array, widths: Sequence[int]) -> list[Array]:
    return [x[..., columns] for columns in _slices(widths)]


def _slices(widths: Sequence[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate(widths, initial=0))]


def _is_single_head(layer: object) -> bool:
    return isinstance(layer, OutputLayer) and not isinstance(layer, MultitaskTopLayer)


def _take(y: Array, places: Sequence[int], ops: Ops) -> Array:
    if list(places) == list(range(places[0], places[-1] + 1)):
        return y[:, :, places[0] : places[-1] + 1]
    return ops.concatenate([y[:, :, i : i + 1] for i in places])


@contextmanager
def _in_task(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"task {name!r}: {error}") from error


def _task_loss(head: OutputLayer, z: np.ndarray, t: np.ndarray, w: np.ndarray) -> float | None:
    return head.mean_loss(z, t, w) if w.any() else None
