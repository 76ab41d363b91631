"""Learned vectors for ids and for words, of which a step updates only those in its batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hebelnet.backends import Array, ColumnIndex, Product
from hebelnet.backends.formulas import identity
from hebelnet.backends.sparse import Sparse
from hebelnet.layers.base import Context, Gradients, Layer, Sample
from hebelnet.layers.embeddings.categorical import Embedding
from hebelnet.layers.parameter import Parameter, blank

UNSEEN_SHARE = 0.03  # of the ids that training replaces by code 0, so as to learn its vector
ID_SCALE, WORD_SCALE = 0.05, 0.01


class Lookup(Layer, name=""):
    """Replaces the id codes that end each row by their vectors, and appends the words' vector.

    Each is a product of sparse rows with a table: an id has a single 1, and a text has the weights
    of its words. A model puts this layer in front of its own when its preprocessing asks for it.
    """

    lazy = True

    def __init__(
        self, id_sizes: Sequence[int], buckets: int, width: int, categories: Embedding | None
    ) -> None:
        self.id_sizes, self.buckets, self.width = list(id_sizes), buckets, width
        self.categories = categories

    def build(self, n_in: int) -> int:
        self.others = n_in - len(self.id_sizes)
        self.ids = [Parameter(blank(size, self.width)) for size in self.id_sizes]
        # Decay comes with each use, so it would shrink just the words of which most is known.
        shape = self.buckets, self.width
        self.words = [Parameter(blank(*shape), decay_multiplier=0.0)] if self.buckets else []
        self.first = self.categories.build(self.others) if self.categories else self.others
        return self.widest_row()

    def initialize(self, rng: np.random.Generator, sample: Sample) -> None:
        """Small vectors, since a rare id or word keeps most of what it starts with."""
        super().initialize(rng, sample)
        for tables, scale in (self.ids, ID_SCALE), (self.words, WORD_SCALE):
            for table in tables:
                table.value = rng.standard_normal(table.value.shape, np.float32)
                table.value *= scale

    def feed_forward(self, x: Any, ctx: Context) -> tuple[Array, Any]:
        words, x = ([x], x.dense) if self.words else ([], x)
        parts, kept = [x[:, :, : self.others]] * (self.others > 0), None
        if self.categories:
            parts[0], kept = self.categories.feed_forward(parts[0], ctx)
        columns = (x[:, :, i : i + 1] for i in range(self.others, x.shape[2]))
        rows = [*map(_one_hot, columns, self.ids, [ctx] * len(self.ids)), *words]
        parts += [Product(a, b.value) for a, b in zip(rows, self.ids + self.words, strict=True)]
        return ctx.ops.concatenate(parts), (rows, kept)

    def backprop(self, df_output: Array, cache: Any, ctx: Context) -> tuple[Array, Gradients]:
        (rows, kept), df_output = cache, ctx.ops.evaluate(df_output)
        df_others = df_output[:, :, : self.first]
        gradients: Gradients = {}
        if self.categories:
            df_others, gradients = self.categories.backprop(df_others, kept, ctx)
        for i, (a, table) in enumerate(zip(rows, self.ids + self.words, strict=True)):
            start = self.first + i * self.width
            gradients[table] = Product(a.mT, df_output[:, :, start : start + self.width])
        if ctx.training:  # as the first layer, it needs no gradient by its input
            return None, gradients
        df_input = ctx.ops.zeros((*df_output.shape[:2], self.others + len(self.ids)))
        if self.others:
            ctx.ops.map(identity, df_others, out=[df_input[:, :, : self.others]])
        return df_input, gradients

    def widest_row(self) -> int:
        return self.first + self.width * len(self.ids + self.words)

    def stack_signature(self) -> list[Any]:
        """Without the sizes, since a stack fills up the shorter tables."""
        return [type(self), self.others, self.width, [p.frozen for p in self.ids + self.words]]


def _one_hot(codes: Array, table: Parameter, ctx: Context) -> Sparse:
    ops, (models, rows, _) = ctx.ops, codes.shape
    spans, values = ops.empty((models, rows, 2)), ops.empty(codes.shape)
    ops.map(_span, ColumnIndex(rows), out=[spans[:, :, :1].mT, spans[:, :, 1:].mT])
    # A row that only fills the batch up must not count as a use of its id.
    ops.map(np.greater, ctx.row_shares if ctx.training else 1.0, 0.0, out=[values])
    if ctx.training:
        codes = ops.map(_sometimes_unseen, codes, ctx.noise(codes.shape))
    return Sparse(spans, codes, values, table.value.shape[1])


def _span(row: Array) -> tuple[Array, Array]:
    return row, row + 1


def _sometimes_unseen(code: Array, noise: Array) -> Array:
    return code * (noise >= UNSEEN_SHARE)
