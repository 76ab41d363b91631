"""Lists of layers side by side."""

import copy
import functools
import numbers
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, Literal, get_args

import numpy as np

from hebelnet.backends import Array
from hebelnet.core.errors import InputError, require, require_choice, require_count
from hebelnet.layers.base import Context, Gradients, Layer, Sample
from hebelnet.layers.chain import Chain, merge
from hebelnet.layers.containers.maximum import maximum, maximum_gradient
from hebelnet.layers.heads.output import OutputLayer
from hebelnet.layers.sample import LazySample

Combine = Literal["concatenate", "max", "sum"]
Slices = Literal["equal", "whole"] | Sequence[tuple[int, int]]


class Columns(Layer):
    """Lists of layers side by side: y = combine(f_0(x[slice_0]), f_1(x[slice_1]), ...).

    An empty column passes its slice on. A number in place of a column stands for that earlier
    column, whose weights it shares. `slices` cuts x into "equal" parts, gives each column the
    "whole" of x, or lists each column's (start, stop), which may overlap.
    """

    lazy = True
    step_mixing_remedy = "give it slices='whole', and combine='sum' or 'max' if one follows it"

    def __init__(
        self,
        columns: Sequence[Sequence[Layer] | int],
        slices: Slices = "equal",
        combine: Combine = "concatenate",
    ) -> None:
        several = isinstance(columns, Sequence) and len(columns) > 0
        require(several, "columns", columns, "a list of one or more columns")
        require_choice("combine", combine, get_args(Combine))
        _check_slices(slices, len(columns))
        self.slices, self.combine = copy.deepcopy(slices), combine
        self.stacks: dict[int, Chain] = {}
        self.owners: list[int] = []  # for each column, the one whose layers it runs
        for i, column in enumerate(columns):
            if isinstance(column, numbers.Integral):
                require(0 <= int(column) < i, "columns", column, "an earlier column's number")
                self.owners.append(self.owners[int(column)])
                continue
            ok = isinstance(column, Sequence) and all(_is_hidden(layer) for layer in column)
            require(ok, "columns", column, "lists of layers, none an output layer")
            self.stacks[i] = Chain(column)  # type: ignore[arg-type]
            self.owners.append(i)

    def build(self, n_in: int) -> int:
        self.n_in, self.ranges = n_in, _ranges(self.slices, len(self.owners), n_in)
        inputs = [stop - start for start, stop in self.ranges]
        if inputs != [inputs[owner] for owner in self.owners]:
            raise InputError(f"columns that share weights need slices of one width, not {inputs}")
        outputs = {i: stack.build(inputs[i]) for i, stack in self.stacks.items()}
        self.widths = [outputs[owner] for owner in self.owners]
        if self.combine == "concatenate":
            return sum(self.widths)
        if len(set(self.widths)) > 1:
            raise InputError(f"the {self.combine} needs columns of one width, not {self.widths}")
        return self.widths[0]

    def initialize(self, rng: np.random.Generator, sample: Sample) -> None:
        def seen_by(stack: int, x: np.ndarray, _: Context) -> np.ndarray:
            pairs = zip(self.owners, self.ranges, strict=True)
            distinct = dict.fromkeys(tuple(ends) for owner, ends in pairs if owner == stack)
            return np.concatenate([x[:, start:stop] for start, stop in distinct])

        for i, stack in self.stacks.items():
            stack.initialize(rng, LazySample(sample, functools.partial(seen_by, i)))

    def feed_forward(self, x: Array, ctx: Context) -> tuple[Array, Any]:
        parts = zip(self.owners, self._split(x), strict=True)
        ys, caches = zip(*(self.stacks[i].feed_forward(p, ctx) for i, p in parts), strict=True)
        if self.combine == "max":
            y, winner = maximum(ys, ctx.ops)
            return y, (caches, winner)
        return ctx.ops.add(ys) if self.combine == "sum" else ctx.ops.concatenate(ys), (caches, None)

    def backprop(self, df_output: Array, cache: Any, ctx: Context) -> tuple[Array, Gradients]:
        ops, (caches, winner) = ctx.ops, cache
        df_output = ops.evaluate(df_output)
        if self.combine == "max":
            df_ys = [ops.empty(df_output.shape) for _ in self.owners]
            maximum_gradient(df_output, winner, df_ys, ops)
        elif self.combine == "sum":
            df_ys = [df_output] * len(self.owners)
        else:
            df_ys = [df_output[:, :, a:b] for a, b in pairwise(accumulate(self.widths, initial=0))]

        df_x, gradients = ops.zeros((*df_output.shape[:2], self.n_in)), []
        for i, df_y, kept, df_part in zip(
            self.owners, df_ys, caches, self._split(df_x), strict=True
        ):
            df_input, stack_gradients = self.stacks[i].backprop(df_y, kept, ctx)
            ops.map(np.add, df_part, df_input, out=[df_part])  # slices may overlap
            gradients.append(stack_gradients)
        return df_x, merge(gradients, ops)

    def first_step_mixer(self, earlier: Layer | None) -> Layer | None:
        if len(self.owners) == 1:
            return super().first_step_mixer(earlier)
        earlier = earlier or (None if self.slices == "whole" else self)
        found = [stack.first_step_mixer(earlier) for stack in self.stacks.values()]
        return next(filter(None, found), self if self.combine == "concatenate" else None)

    def _split(self, x: Array) -> list[Array]:
        return [x[..., start:stop] for start, stop in self.ranges]


def _is_hidden(layer: object) -> bool:
    return isinstance(layer, Layer) and not isinstance(layer, OutputLayer)


def _check_slices(slices: Slices, count: int) -> None:
    if isinstance(slices, str):
        require_choice("slices", slices, ("equal", "whole"))
        return
    pairs = np.ndim(np.array(slices, object)) == 2 and np.shape(slices) == (count, 2)
    require(pairs, "slices", slices, f"a pair (start, stop) for each of the {count} columns")
    for start, stop in slices:
        require_count("slices", start, least=0)
        require_count("slices", stop, least=start + 1)


def _ranges(slices: Slices, count: int, n_in: int) -> list[tuple[int, int]]:
    if not isinstance(slices, str):
        if (end := max(stop for _, stop in slices)) > n_in:
            raise InputError(f"a column's slice stops at {end}, but the input is {n_in} wide")
        return list(slices)
    if slices == "whole":
        return [(0, n_in)] * count
    if n_in % count:
        raise InputError(f"{n_in} inputs do not make {count} equal columns; list their slices")
    return list(pairwise(range(0, n_in + 1, n_in // count)))
