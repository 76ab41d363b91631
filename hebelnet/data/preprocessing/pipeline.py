"""From the user's raw rows to the numbers that the first layer reads."""

import copy
import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Self

import numpy as np

from hebelnet.backends import Array
from hebelnet.backends.arrays import as_array, as_host_array
from hebelnet.backends.sparse import SparseRows, is_scipy
from hebelnet.core.errors import InputError, require
from hebelnet.data import old_splits
from hebelnet.data.preprocessing.bypass import fit_bypass
from hebelnet.data.preprocessing.distribution import MOST_COLUMNS, Distribution
from hebelnet.data.preprocessing.matrices import as_floats, surely_within
from hebelnet.data.preprocessing.scaling import Scaler
from hebelnet.data.preprocessing.sequences import Sequences
from hebelnet.data.preprocessing.settings import LEARNED_SCALES
from hebelnet.data.preprocessing.sparse import largest_values, scaled, sparse_rows, with_width
from hebelnet.data.preprocessing.statistics import ColumnStatistics
from hebelnet.data.preprocessing.stored import Stored
from hebelnet.data.preprocessing.warning_counts import EMPTY, UNUSED, Counts, WarningCounts
from hebelnet.data.preprocessing.whitening import Whitener
from hebelnet.data.provider import (
    FLOAT32_MAX,
    Provider,
    Rows,
    as_records,
    dense_block,
    each_block,
    is_table,
    read_rows,
    require_rows,
    sample_of,
)
from hebelnet.data.row_forms import as_rows


class Preprocessing(Stored):
    """Turns raw rows into the numbers that the first layer reads. See docs/data.md.

    It is fitted on the training rows, and stored with the model. Threads may share a fitted one.

    `scale` is "standard" (mean and deviation), "robust" (median and quartiles, then a smooth clip),
    "max_abs" (over the largest magnitude), "pixels" (whole numbers over 255), "none", or "auto":
    standard for a table, none for an array.

    For a table, `columns` states types instead of having them inferred, and `drop` leaves columns
    out. `whiten` comes last; PCA keeps `whiten_components` of the axes, by default all. With
    `sequences`, x is (rows, steps, features), and `reset_feature` may number the one that makes
    LSTM layers forget; see docs/sequences.md. The prediction is the column `offset` times the
    network's rate, and is `monotone` in the columns named there; an array's go by number.

    An encoded row holds the numbers, the flags of missing ones, second copies of those with heavy
    tails, the one-hot categories, a flag for each empty text, any padding, the codes of the
    categories that the model embeds, those of the ids, and last the bypass: what stands for the
    offset and the monotone columns. Words stand beside these, as sparse columns.
    """

    is_frozen = False
    _known_types: Mapping[str, str] = {}

    @property
    def is_identity(self) -> bool:
        """Whether it is fitted, and passes finite rows of `width` numbers unchanged."""
        changes = (
            self.table or self.scaler or self.whitener or self.bypass or self.scale == "pixels"
        )
        return self.raw_width > 0 and not changes

    @property
    def keeps_sparse(self) -> bool:
        """Whether a sparse matrix stays one."""
        divides = self.scale == "max_abs" and self.scaler and self.scaler.width == self.raw_width
        return self.is_identity or bool(divides and not (self.whitener or self.bypass))

    @property
    def embedding_sizes(self) -> list[int]:
        """The number of codes in each of the last columns, which the model embeds."""
        return self.table.embedding_sizes if self.table else []

    @property
    def id_sizes(self) -> list[int]:
        return [len(ids) + 1 for ids in self.table.ids.values()] if self.table else []

    @property
    def buckets(self) -> int:
        """The number of sparse columns for words."""
        return sum(words.buckets for words in self.table.words.values()) if self.table else 0

    @property
    def steps(self) -> int:
        """The steps of a row, or 0 if the rows are no sequences."""
        return self.sequence_layout.steps if self.sequence_layout else 0

    @property
    def numbers(self) -> int:
        """How many of the first encoded columns are numbers, and not flags or categories."""
        if self.sequence_layout:
            return self.width - self.steps * (1 + (self.reset_feature is not None))
        if self.scaler and not self.whitener:
            return len(self.scaler.gain)
        return self.layers_width - len(self.embedding_sizes) - len(self.id_sizes)

    @property
    def layers_width(self) -> int:
        """The columns that the first layer reads: all but the bypass."""
        return self.width - (self.bypass.width if self.bypass else 0)

    def frozen(self) -> Self:
        """A copy whose next `fit` takes in new targets, and leaves all that concerns the inputs."""
        other = copy.deepcopy(self)
        other.is_frozen = True
        return other

    def with_types_of(self, data: Provider) -> Self:
        """A copy that keeps to the column types of all `data`, when it is fitted on a part.

        A part that lacks a column's one "20+" would take it for numbers, and fail on that cell.
        """
        other = copy.deepcopy(self)
        if is_table(read_rows(data, 0, 1).x) and not (self.sequences or self.is_frozen):
            from hebelnet.data.preprocessing.table.fit_columns import column_types

            other._known_types = column_types(data, self.columns, self.drop)
        return other

    def text_columns(self, data: Provider) -> list[str]:
        """The inputs of these rows that look like free text, and have no stated type."""
        if self.sequences or not is_table(read_rows(data, 0, 1).x):
            return []
        from hebelnet.data.preprocessing.table.fit_columns import text_columns

        return text_columns(data, self.columns, self.drop)

    def pad_to(self, width: int) -> None:
        """Add columns of zeros, so that nets whose rows would differ in width can be one stack."""
        if self.table and not self.whitener:
            self.padding, self.width = self.padding + width - self.width, width

    def fit(self, data: Provider) -> None:
        if self.is_frozen:
            self.is_frozen = False
            return self.table.refit_targets(data) if self.table else None
        self._forget()
        first = read_rows(data, 0, 1).x
        if is_table(first) and not self.sequences:
            sample, counts = self._fit_table(data)
        else:
            sample, counts = self._fit_array(data, first), []
        if sample is not None and sample.shape[1] <= MOST_COLUMNS:
            self.distribution = Distribution.of(sample, counts)
        if self.offset is not None or self.monotone:
            self.bypass = fit_bypass(
                data, sample, self.offset, self.monotone, self.table, self.read
            )
        self.width = self.scaler.width if self.scaler else self.raw_width
        self.width += self.table.one_hot_width + len(self.table.words) if self.table else 0
        if self.sequence_layout:
            self.width = self.read(first)[0].shape[1]
        if self.whiten:
            rows = each_block(data, dense_block(self.width))
            blocks = (as_host_array(self._dense(*self.read(r.x, r.start))) for r in rows)
            settings = self.whiten, self.whiten_components, self.whiten_eps
            self.whitener = Whitener.fitted(blocks, self.width, *settings)
            self.width = self.whitener.matrix.shape[1]
        self.width += len(self.embedding_sizes) + len(self.id_sizes)
        self.width += self.bypass.width if self.bypass else 0
        self.warning_counts = WarningCounts()

    def encode(self, x: Any, start: int = 0) -> Array:
        """Finite floats (rows, width), on the device that x is on. x begins at row `start`.

        x is an array, a frame, a record or a list of records. The result is `SparseRows` for a
        table with text, and for a sparse matrix if this `keeps_sparse`.
        """
        if is_scipy(x) and self.keeps_sparse:
            rows = sparse_rows(x, self.raw_width, start)
            return scaled(rows, self.scaler.gain) if self.scaler else rows
        return self.assemble(*self.read(x, start))

    def read(self, x: Any, start: int = 0) -> tuple[Array, Any, Any]:
        """The first half of `encode`: the raw numbers, and a table's codes and texts."""
        counts: Counts = {}
        codes = texts = None
        if self.table:
            numbers, codes, texts = self._read_records(x, counts) or self.table.read(x, counts)
        elif self.sequence_layout:
            numbers = self.sequence_layout.encode(x, start, self.scaler, counts)
        elif not self._is_ready(numbers := x):
            numbers = self._numbers(x, start)
            if self.scaler and (gaps := int(np.count_nonzero(np.isnan(numbers)))):
                counts[EMPTY, "x"] = gaps
        if self.bypass:
            self.bypass.check(as_host_array(numbers), start)
        self.warning_counts.add(start, len(numbers), counts)
        return numbers, codes, texts

    def assemble(self, numbers: Array, codes: Any, texts: Any) -> Array:
        """The second half of `encode`."""
        dense = self._dense(numbers, codes, texts)
        parts = [self.whitener.apply(dense) if self.whitener else dense]
        if self.table and (embedded := self.table.embedded(codes)).shape[1]:
            parts.append(embedded)
        if self.bypass:
            parts.append(np.asarray(self.bypass.encode(as_host_array(numbers)), like=dense))
        x = np.concatenate(parts, 1) if parts[1:] else parts[0]
        if self.table and self.table.words:
            return SparseRows(self.table.word_vectors(texts), x)
        return x

    @property
    def bypassed_columns(self) -> list[int]:
        """The scaled columns that are held at 0, since their numbers take the bypass."""
        places = self.bypass.places if self.bypass else []
        return self.scaler.columns_of(places) if self.scaler else places

    def targets(self, rows: Rows) -> dict[str, np.ndarray]:
        """The rows' targets. Without any, a table's own columns of those names, if it has them.

        A row of weight 0 has none, whatever stands there.
        """
        y = rows.y
        if self.table and is_table(rows.x) and (not y or self.table.target_signs):
            self.table.inspect_targets(table := self.table.table(rows.x))
            y = y or self.table.targets(table)
        if rows.weights.all() or old_splits.in_force():
            return y
        return {name: _blanked(values, rows.weights == 0) for name, values in y.items()}

    def backprop(self, df_encoded: np.ndarray, x: Any) -> Any:
        """A gradient by the encoded columns, as one by the raw x.

        For a table that is a dict, with an entry for each column of numbers.
        """
        if self.sequence_layout:
            return self.sequence_layout.backprop(df_encoded, x, self.scaler)
        df = df_encoded[:, : self.layers_width]
        df = self.whitener.backprop(df) if self.whitener else df.copy()
        df[:, self.bypassed_columns] = 0
        x = x if self.table else as_host_array(self._array(x))
        numbers = self.table.numbers(self.table.table(x)) if self.table else self._numbers(x, 0)
        df = self.scaler.backprop(df, numbers) if self.scaler else df
        if self.bypass:
            df = df + self.bypass.backprop(df_encoded[:, self.layers_width :], numbers)
        if self.table:
            return self.table.by_name(df, ["number"])
        divided = self.scale == "pixels" and x.dtype.kind != "f"
        return df.reshape(x.shape) / (255 if divided else 1)

    def report(self) -> None:
        """Log what `encode` has had to make up for in this thread since the last report."""
        self.warning_counts.report()

    def expect_more_rows(self) -> None:
        """Let constant columns and unknown words count, since `fit` saw only the first rows."""
        if scaler := self.scaler:
            guess = 1 / np.maximum(abs(scaler.center), 1)
            if self.scale == "max_abs" and scaler.gain.any():  # most sparse columns are yet unseen
                guess[:] = np.median(scaler.gain[scaler.gain > 0])
            scaler.gain = np.where(scaler.gain == 0, guess, scaler.gain)
        self.expect_new_words()

    def expect_new_words(self) -> None:
        for words in self.table.words.values() if self.table else ():
            words.is_open = True

    def report_unlearned(self, x: Any, reported: set[tuple[str, str]]) -> None:
        """After `encode` of later training rows: warn, once each, of what they cannot teach."""
        if self.table:
            expected = {*self.drop, *(name for event, name in reported if event == UNUSED)}
            self.warning_counts.report_once(self.table.unused(x, expected), reported)

    def _fit_table(self, data: Provider) -> tuple[np.ndarray, list[np.ndarray]]:
        """Gives a sample of the raw numbers, and the counts of the categories' codes."""
        from hebelnet.data.preprocessing.table.fit_columns import (
            fit_columns,  # Arrow is slow to import
        )

        known, self._known_types = self._known_types, {}
        self.table, statistics, counts = fit_columns(data, self.columns, self.drop, known)
        self.scaler = Scaler.fitted("standard" if self.scale == "auto" else self.scale, statistics)
        return statistics.sample_by_column.T, counts

    def _fit_array(self, data: Provider, first: Any) -> Any:
        """Gives a sample of the raw numbers, if there is a use for one."""
        for key in "columns", "drop":
            given = getattr(self, key)
            require(not given, key, given, "left out for an array, whose columns have no names")
        if self.sequences:
            self.sequence_layout = Sequences.of(data, self.reset_feature, self.scale)
            self.scaler = self.sequence_layout.scaler(data)
            return None
        self.raw_width = math.prod((first if is_scipy(first) else as_array(first)).shape[1:])
        if not self.raw_width:
            raise InputError("x has no columns")
        if self.scale == "max_abs" and is_scipy(first):
            self.scaler = Scaler.dividing_by(largest_values(data, self.raw_width))
        elif self.scale in LEARNED_SCALES:
            statistics = ColumnStatistics(sample := self._sample(data, brief=False))
            for rows in each_block(data, dense_block(self.raw_width)):
                statistics.add(self._host_numbers(rows))
            self.scaler = Scaler.fitted(self.scale, statistics)
            return sample
        if self.monotone or self.offset:
            return self._sample(data, brief=False)
        with suppress(InputError):  # training says what is wrong, after any fault of the layers
            return self._sample(data, brief=True) if self.raw_width <= MOST_COLUMNS else None
        return None

    def _sample(self, data: Provider, brief: bool) -> np.ndarray:
        blocks = sample_of(data, self.raw_width, brief)
        return np.vstack([self._host_numbers(rows)[some] for rows, some in blocks])

    def _dense(self, numbers: Array, codes: Any, texts: Any) -> Array:
        """All but the embedded codes and the bypass, before whitening."""
        dense = self.scaler.apply(numbers) if self.scaler and not self.sequence_layout else numbers
        if self.bypass:
            dense = dense.copy()
            dense[:, self.bypassed_columns] = 0
        if not self.table:
            return dense
        flags = [np.equal(texts, np.array(None)).astype(np.float32)] if self.table.words else []
        zeros = [np.zeros((len(dense), self.padding), np.float32)] if self.padding else []
        return np.concatenate([dense, self.table.one_hot(codes), *flags, *zeros], 1)

    def _read_records(self, x: Any, counts: Counts) -> tuple[np.ndarray, Any, Any] | None:
        if self.table is None or (records := as_records(x)) is None:
            return None
        if self.record_reader is None:
            from hebelnet.data.preprocessing.table.records import RecordReader

            self.record_reader = RecordReader(self.table)
        return self.record_reader.read(records, counts)

    def _is_ready(self, x: Any) -> bool:
        """Whether x is a few finite rows of floats, which need no other check."""
        return (
            type(x) is np.ndarray
            and x.shape[1:] == (self.raw_width,)
            and x.dtype.char in "fd"
            and self.scale != "pixels"
            and surely_within(x, FLOAT32_MAX)
        )

    def _array(self, x: Any) -> Array:
        if is_scipy(x):
            return with_width(x, self.raw_width).toarray()
        if not is_table(x := as_rows(x)):
            return as_array(x)
        from hebelnet.data.tables.frames import as_matrix

        return as_matrix(x, self.raw_width, gaps=self.scaler is not None)

    def _host_numbers(self, rows: Rows) -> np.ndarray:
        require_rows(numbers := self._numbers(rows.x, rows.start), rows)
        return as_host_array(numbers)

    def _numbers(self, x: Any, start: int) -> Array:
        return as_floats(self._array(x), self.raw_width, self.scale, start)


def _blanked(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    numbers = values.dtype.kind == "f" or (values.ndim > 1 and values.dtype.kind in "biu")
    values = values.astype(float if numbers else object)
    values[rows] = np.nan if numbers else None
    return values
