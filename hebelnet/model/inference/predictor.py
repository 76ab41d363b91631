"""The predictor: from a user's rows, through a forward pass that stays ready, to answers."""

import functools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

import numpy as np

from hebelnet.backends import Array, Ops
from hebelnet.backends.arrays import as_array, like
from hebelnet.backends.sparse import is_scipy
from hebelnet.backends.trace import trace
from hebelnet.core.errors import InputError
from hebelnet.core.fingerprint import fingerprint
from hebelnet.core.registry import is_built_in
from hebelnet.data import DataProvider, Preprocessing, Provider
from hebelnet.data.provider import Rows, as_records, blocks_of, read_rows, require_rows
from hebelnet.layers.heads.averaging import MemberWeights
from hebelnet.layers.heads.output import OutputLayer
from hebelnet.model.encoded import EncodedData
from hebelnet.model.inference import pooling
from hebelnet.model.inference.forward import Finish, ForwardPass


class Member(NamedTuple):
    """One network of a predictor, with all that stands before and after its forward pass."""

    preprocessing: Preprocessing
    forward: ForwardPass
    head: OutputLayer
    target_names: Sequence[str]

    def encoded(self, data: Provider) -> EncodedData:
        return EncodedData(data, self.preprocessing, self.head, self.target_names)


class Predictor:
    """A model's weights on a device, ready to answer at once. `NeuralNet.predictor` makes one.

    It takes what `NeuralNet.predict` takes. Threads may share it. For an array on its GPU, the
    answer is the same kind of array, and is ordered with the current stream of that library.
    """

    def __init__(
        self, members: Sequence[Member], lock: Any = None, weights: MemberWeights = None
    ) -> None:
        first, self.member_weights = members[0], weights
        self.members, self.lock = members, lock or threading.RLock()
        self.ops, self.head = first.forward.ops, first.head
        self.block = min(member.forward.block for member in members)
        # Members with equal preprocessing share one encoding of the rows.
        keys = [len(members) > 1 and fingerprint(m.preprocessing.state()) for m in members]
        self.encoders = [keys.index(key) for key in keys]
        alone = len(members) == 1 and is_built_in(self.head)
        self.softmax = _fused_probabilities(self.head, self.ops) if alone else None
        with self.ops.ordered():
            self.decoder = self.head.device_decoder(self.ops) if alone else None
        self.is_flat = (
            self.decoder and self.head.predict(np.zeros((1, self.head.n_out()))).ndim == 1
        )
        self.direct = (first.forward.width,) if first.preprocessing.is_identity else None

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a predictor cannot be pickled or copied; send the model, and make one there"
        )

    def predict(self, x: Any) -> Any:
        """Labels or numbers, in the terms of the training targets.

        A regression on unscaled GPU arrays gives float32, and like `predict_proba` does not wait.
        """
        if type(x) is np.ndarray or (y := self._unchecked(x, self.decoder)) is None:
            return self.predictions(x)
        return y[:, 0] if self.is_flat else y

    def predictions(self, x: Any) -> Any:
        """`predict`, always checked."""
        return self.results(x, self.head.predict)

    def predict_proba(self, x: Any) -> Any:
        """Probabilities. A softmax on unscaled GPU arrays does not wait for the device.

        So there a row that is not finite gets NaN, where it would otherwise be an error.
        """
        unchecked = None if type(x) is np.ndarray else self._unchecked(x, self.softmax)
        return self.probabilities(x) if unchecked is None else unchecked

    def probabilities(self, x: Any) -> Any:
        """`predict_proba`, always checked."""
        if (unchecked := self._unchecked(x, self.softmax)) is not None:
            with self.lock, self.ops.ordered(x):
                if math.isfinite(as_array(unchecked).sum()):
                    return unchecked
        if not self.softmax:
            return self.results(x, self.head.probabilities)
        if not _is_short(x, self.block):
            return self.results(x, _unchanged, finish=self.softmax)
        preprocessing, forward, _, _ = self.members[0]  # as `results` would, in half the time
        x = preprocessing.encode(x)
        preprocessing.report()
        with self.lock, self.ops.ordered():
            return checked(forward.outputs(x, None, None, self.softmax), 0)

    def results(
        self,
        x: Any,
        decode: Callable[[Array], Any],
        pool: Callable[[list[Array]], Array] | None = None,
        **options: Any,
    ) -> Any:
        """`decode` of the outputs for all rows. `options` are those of `ForwardPass.outputs`."""
        pool = pool or self.pooled

        def result(inputs: list[Array], start: int, kind: Any = None) -> Any:
            return decode(checked(pool(self.outputs(inputs, kind, **options)), start))

        if _is_short(x, self.block):
            inputs = self.inputs(x, 0)
            self.members[0].preprocessing.report()
            return result(inputs, 0)
        if not self.ops.holds(x):
            blocks = self.blocks(x if isinstance(x, Provider) else DataProvider(x))
            return joined([result(inputs, rows.start) for rows, inputs in blocks], None)
        with self.lock, self.ops.ordered(x):
            blocks = self.blocks(DataProvider(array := as_array(x)))
            return joined([result(inputs, rows.start, array) for rows, inputs in blocks], x)

    def blocks(self, data: Provider) -> Iterator[tuple[Rows, list[Array]]]:
        """The rows as they were read, and their `inputs`."""
        block, is_plain = self.block, all(m.preprocessing.keeps_sparse for m in self.members)
        if is_plain and len(data) > block and is_scipy(read_rows(data, 0, 1).x):
            block = min(member.forward.sparse_block for member in self.members)
        for start, stop in blocks_of(data, _evened(len(data), block)) or [(0, 0)]:
            rows = read_rows(data, start, stop)
            inputs = self.inputs(rows.x, start)
            require_rows(inputs[0], rows)
            yield rows, inputs
        self.members[0].preprocessing.report()

    def inputs(self, x: Any, start: int) -> list[Array]:
        """Each member's encoding of raw rows that begin at `start`."""
        inputs: list[Array] = []
        for member, i in zip(self.members, self.encoders, strict=True):
            inputs.append(inputs[i] if i < len(inputs) else member.preprocessing.encode(x, start))
        return inputs

    def outputs(self, inputs: list[Array], kind: Any = None, **options: Any) -> list[Array]:
        """Each member's: on the host, or as the same `kind` of GPU array."""
        with self.lock, self.ops.ordered(inputs[0] if kind is None else kind):
            pairs = zip(self.members, inputs, strict=True)
            return [self._in_blocks(member.forward, x, kind, options) for member, x in pairs]

    def pooled(self, outputs: list[Array]) -> Array:
        if len(outputs) == 1:
            return outputs[0]
        with np.errstate(all="ignore"):  # the caller names the rows that overflow
            return pooling.pooled(
                [member.head for member in self.members], outputs, self.member_weights
            )

    def _unchecked(self, x: Any, finish: Finish | None) -> Any:
        """The finished outputs, if x is on the GPU and needs nothing but the forward pass."""
        if not (finish and self.ops.holds(x) and getattr(x, "shape", ())[1:] == self.direct):
            return None
        forward = self.members[0].forward
        with self.lock, self.ops.ordered(x):
            if (found := forward.outputs_in_place(x, finish)) is not None:
                return found
            if x.shape[0] <= (most := forward.most_recorded):
                return forward.outputs(x, x, None, finish)
            array = as_array(x)
            parts = (array[start : start + most] for start in range(0, len(array), most))
            return joined([forward.outputs(part, array, None, finish) for part in parts], x)

    def _in_blocks(self, forward: ForwardPass, x: Array, kind: Any, options: Any) -> Array:
        """A provider's own blocks may be larger than was asked."""
        if len(x) <= (block := forward.block_for(x)):
            return forward.outputs(x, kind, **options)
        block = _evened(len(x), block)
        parts = (x[start : start + block] for start in range(0, len(x), block))
        return np.concatenate([forward.outputs(part, kind, **options) for part in parts])


def checked(z: Array, start: int) -> Array:
    """Outputs that begin at row `start`, if all are finite: NaN would pass for class 0."""
    if type(z) is np.ndarray and math.isfinite(np.vdot(z, z)):  # the quickest test for a few rows
        return z
    if not (finite := np.isfinite(z).all(axis=1)).all():
        raise InputError(
            f"the model's output for row {start + int(finite.argmin())} is not finite; that row's "
            "numbers, or the weights, are far too large"
        )
    return z


def joined(parts: Sequence[Any], original: Any) -> Any:
    """The results of some blocks as one, which is of `original`'s kind if it is on a GPU."""
    if isinstance(parts[0], dict):
        return {key: joined([part[key] for part in parts], original) for key in parts[0]}
    return like(np.concatenate(parts), original)


def _is_short(x: Any, block: int) -> bool:
    """Whether x is a few rows on the host that need no provider to read them."""
    if type(x) is np.ndarray:
        return x.dtype.kind in "fiu" and x.ndim > 1 and len(x) <= block
    return 0 < len(as_records(x) or ()) <= block


def _evened(rows: int, most: int) -> int:
    """A size of block that leaves no short one at the end, for which a GPU would compile anew."""
    return -(-rows // -(-rows // most)) if rows else most


def _fused_probabilities(head: OutputLayer, ops: Ops) -> Finish | None:
    """The head's probabilities, if they can be the epilogue of its product."""

    def probabilities(z: Array) -> Array:
        return head.probabilities(z + (z - z))  # NaN for -inf too, which would give 0

    with suppress(InputError, TypeError, AttributeError):
        trace(lambda z: [probabilities(z)], [(1, 2, 2)], "")
        return functools.partial(ops.map, probabilities)
    return None


def _unchanged(z: Array) -> Array:
    return z
