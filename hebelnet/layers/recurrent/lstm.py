"""Long short-term memory (Hochreiter and Schmidhuber 1997): features from sequences."""

from dataclasses import replace
from typing import Any, Literal, NamedTuple, Unpack, get_args

import numpy as np

from hebelnet.backends import Array, Product, RowSum
from hebelnet.core.errors import InputError, require_choice, require_count, require_flag
from hebelnet.layers.base import Context, Gradients, InputLayout, Layer, Sample
from hebelnet.layers.dense import Dense, WeightOptions
from hebelnet.layers.initializers import orthogonal, starting_values
from hebelnet.layers.parameter import Parameter, blank
from hebelnet.layers.recurrent.lstm_cell import cell_backward, cell_forward
from hebelnet.layers.recurrent.steps import folded, unfolded
from hebelnet.layers.sample import context_of

Output = Literal["last", "steps"]


class Cache(NamedTuple):
    """What one direction's backward pass needs. z and h are unfolded; see `steps.unfolded`."""

    z: Array
    h: Array  # as it entered each step
    c: dict[int, Array]  # likewise


class LSTMLayer(Dense, name="lstm"):
    """Long short-term memory over a sequence: at each step, z = x W + h U + b gives the gates
    i, f, g and o, which move the state (h, c).

    The `output` is h after the "last" step, or at all "steps". If `bidirectional`, a second cell
    with its own weights reads from the end, and its h stands after the first one's.
    """

    lazy = True
    needs_sequences = True

    steps = 0
    first = False
    """Both are set by the model: the number of steps, and whether the input is the data itself."""

    def __init__(
        self,
        units: int,
        bidirectional: bool = False,
        output: Output = "last",
        **options: Unpack[WeightOptions],
    ) -> None:
        super().__init__(**options)
        require_count("units", units)
        require_flag("bidirectional", bidirectional)
        require_choice("output", output, get_args(Output))
        self.units, self.bidirectional, self.output = units, bidirectional, output

    def note_input_layout(self, layout: InputLayout, first: bool) -> None:
        self.steps, self.first = layout.steps, first

    def takes_sparse(self) -> bool | None:
        return False

    def first_step_mixer(self, earlier: Layer | None) -> Layer | None:
        if isinstance(earlier, LSTMLayer):
            raise InputError("an LSTM layer that another one follows needs output='steps'")
        if earlier:
            raise InputError(
                f"{type(earlier).__name__} mixes the steps that an LSTM layer is to read; "
                + earlier.step_mixing_remedy
            )
        return self if self.output == "last" else None

    def widest_row(self) -> int:
        return max(self.steps, 4) * self.units

    def build(self, n_in: int) -> int:
        if not self.steps:
            raise InputError(
                "an LSTM layer reads sequences: set data.sequences to true in a config, or pass "
                "Preprocessing(sequences=True)"
            )
        if n_in % self.steps:
            raise InputError(f"an LSTM layer's {n_in} inputs do not make {self.steps} equal steps")
        self.build_weights(n_in // self.steps, 4 * self.units)
        self.recurrent = replace(self.weights, value=blank(self.units, 4 * self.units))
        forward = {"weights": self.weights, "recurrent": self.recurrent, "bias": self.bias}
        reverse = {name: replace(p, value=blank(*p.value.shape)) for name, p in forward.items()}
        self.reverse = reverse if self.bidirectional else {}
        return self.units * len(self._cells()) * (self.steps if self.output == "steps" else 1)

    def initialize(self, rng: np.random.Generator, sample: Sample) -> None:
        """Start with an orthogonal U, and the forget gate mostly open (Jozefowicz et al. 2015)."""
        shape, scale = self.weights.value.shape, self.options["init_scale"]

        def real_steps() -> np.ndarray:
            x, mask = sample().reshape(-1, shape[0]), context_of(sample).mask
            return x[mask.ravel() > 0] if mask is not None and mask.any() else x

        for w, u, b in self._cells():
            drawn = starting_values(self.options["init"], rng, shape, real_steps)
            w.value, b.value = (a * scale for a in drawn)
            u.value = orthogonal(rng, *u.value.shape) * scale
            b.value[self.units : 2 * self.units] += 1

    def feed_forward(self, x: Array, ctx: Context) -> tuple[Array, Any]:
        ops, cells, rows = ctx.ops, self._cells(), x.shape[1]
        x = unfolded(x, self.steps, ops)
        zs = [ops.evaluate(Product(x, w.value, b.value)) for w, _, b in cells]
        width = self.units * len(cells) * (self.steps if self.output == "steps" else 1)
        y = ops.zeros((len(zs[0]), rows, width), operand=True)
        # The directions share no array that either reads, so a GPU runs them in the same launches.
        return y, (x, [self._run(d, z, y, ctx) for d, z in enumerate(zs)])

    def backprop(self, df_output: Array, cache: Any, ctx: Context) -> tuple[Array, Gradients]:
        ops, (x, caches) = ctx.ops, cache
        df_y = ops.evaluate(df_output)
        terms: list[Product] = []
        gradients: Gradients = {}
        for d, ((w, u, b), saved) in enumerate(zip(self._cells(), caches, strict=True)):
            df_z = self._run_back(d, saved, df_y, ctx)
            terms.append(Product(df_z, w.value.mT))
            gradients |= {w: Product(x.mT, df_z), u: Product(saved.h.mT, df_z), b: RowSum(df_z)}
        if self.first and ctx.training:
            return None, gradients
        return folded(ops.evaluate(ops.add(terms)), self.steps, ops), gradients

    def _run(self, d: int, z: Array, y: Array, ctx: Context) -> Cache:
        """Run direction d: add h U to z, step by step, and fill in that direction's part of y."""
        ops, u, order = ctx.ops, self._cells()[d][1].value, self._order(d)
        shape, emits = (*y.shape[:2], self.units), self.output == "steps"
        saved = Cache(z, ops.zeros((*z.shape[:2], self.units), operand=True), {})
        c = ops.zeros(shape)
        for t, following in zip(order, [*order[1:], None], strict=True):
            z_t, h = self._at(z, t), self._at(saved.h, t)
            if t != order[0]:
                ops.map(np.add, Product(h, u), z_t, out=[z_t])
            if following is not None:
                new_h = self._at(saved.h, following)
            else:
                new_h = ops.empty(shape) if emits else self._part(y, d)
            saved.c[t], out = c, [new_h, ops.empty(shape), *[self._part(y, d, t)] * emits]
            c = ops.map(cell_forward, emits, h, c, *_signals(ctx, t), *self._gates(z_t), out=out)[1]
        return saved

    def _run_back(self, d: int, saved: Cache, df_y: Array, ctx: Context) -> Array:
        """The gradient by direction d's z. Each step runs inside the product that leads to it."""
        ops, u = ctx.ops, self._cells()[d][1].value
        shape, emits = (*df_y.shape[:2], self.units), self.output == "steps"
        df_z, by_gates = ops.zeros(saved.z.shape, operand=True), None
        df_h, df_c = 0.0 if emits else self._part(df_y, d), 0.0
        for t in reversed(self._order(d)):
            by_output = self._part(df_y, d, t) if emits else None
            kept = saved.c[t], *_signals(ctx, t), *self._gates(self._at(saved.z, t))
            out = [ops.empty(shape), ops.empty(shape), *self._gates(self._at(df_z, t))]
            df_h, df_c, *_ = ops.map(cell_backward, by_gates, by_output, df_h, df_c, *kept, out=out)
            by_gates = Product(self._at(df_z, t), u.mT)
        return df_z

    def _cells(self) -> list[tuple[Parameter, ...]]:
        """W, U and b of each direction."""
        cells = [(self.weights, self.recurrent, self.bias), tuple(self.reverse.values())]
        return cells[: 1 + self.bidirectional]

    def _order(self, d: int) -> range:
        return range(self.steps)[:: -1 if d else 1]

    def _at(self, x: Array, t: int) -> Array:
        return x[:, t :: self.steps]

    def _gates(self, z: Array) -> list[Array]:
        return [z[:, :, i * self.units : (i + 1) * self.units] for i in range(4)]

    def _part(self, y: Array, d: int, t: int = 0) -> Array:
        start = (t * (1 + self.bidirectional) + d) * self.units
        return y[:, :, start : start + self.units]


def _signals(ctx: Context, t: int) -> tuple[Array, Array]:
    """The mask and the reset at step t. A layer that is run outside a model has neither."""
    mask = 1.0 if ctx.mask is None else ctx.mask[:, :, t : t + 1]
    return mask, None if ctx.reset is None else ctx.reset[:, :, t : t + 1]
