"""`Ops.map` on a GPU: each call becomes a job, with a lazy argument fused into it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hebelnet.backends.cuda import arguments, jobs, tiles, waves
from hebelnet.backends.cuda.arguments import Argument, Factor, View
from hebelnet.backends.cuda.memory import BF16, Memory
from hebelnet.backends.cuda.printing import CListing, Printed
from hebelnet.backends.cuda.products import as_factor, product_job
from hebelnet.backends.formulas import identity
from hebelnet.backends.interface import Formula
from hebelnet.backends.lazy import Array, ColumnIndex, Lazy, Noise, Product, RowSum, Shape
from hebelnet.backends.symbols import broadcast

if TYPE_CHECKING:
    from hebelnet.backends.cuda.gpu import Gpu

# From here on, cuBLAS's faster product gains more than the trip of z through memory loses.
CUBLAS_DEPTH, CUBLAS_ELEMENTS = 768, 1 << 20


class Gathered(NamedTuple):
    argument: Argument
    shape: Shape


class Fusion:
    """Jobs are launched at once or, while `deferring`, queued so that they can share launches."""

    def __init__(self, gpu: "Gpu", precision: str) -> None:
        self.gpu, self.has_mma = gpu, gpu.capability >= 80
        self.precision = precision if self.has_mma else "fp32"
        self.bf16 = self.precision == "bf16"
        self.memory, self.deferring = Memory(gpu), False
        self.queue: list[jobs.Job] = []
        self.state_bytes = 0  # of the weights and all else that lasts from step to step

    def map(
        self, formula: Formula, *args: Any, out: Sequence[Array] = (), narrow: bool = False
    ) -> Any:
        narrow = narrow and self.bf16 and self.deferring
        shape = broadcast([a.shape for a in (*args, *out) if getattr(a, "shape", ())])
        sums = [a for a in args if isinstance(a, Product | RowSum) and a.shape == shape]
        fused = next((a for a in sums if self._can_fuse(a, out)), None)
        listing = CListing()
        # Weights too many for the cache would only push out their bf16 twins, which might fit.
        passing = {id(a) for a in out if self.state_bytes > self.gpu.cache_bytes and fused}
        returned = formula(
            *(
                listing.read(arguments.array(self.memory.view(a), passing=True), a.shape)
                if id(a) in passing
                else self._symbol(a, listing, fused, narrow)
                for a in args
            )
        )
        if (
            listing.has_reductions
            and (isinstance(fused, RowSum) or shape[2] > tiles.WIDEST)
            and fused
        ):
            args = tuple(self.evaluate(a) if a is fused else a for a in args)
            return self.map(formula, *args, out=out, narrow=narrow)

        results = returned if isinstance(returned, tuple) else (returned,)
        arrays = tuple(out) or tuple(
            self.memory.padded(
                r.shape, BF16 if narrow and r.shape[2] == shape[2] > 1 else np.float32
            )
            for r in results
        )
        outputs = [arguments.output(self.memory.view(a), id(a) in passing) for a in arrays]
        self._submit(self._job(listing.printed(results, outputs), shape, fused, bool(passing)))
        return arrays if isinstance(returned, tuple) and len(out) != 1 else arrays[0]

    def evaluate(self, x: Any) -> Array:
        if isinstance(x, Lazy) or getattr(x, "dtype", None) == BF16:
            return self.map(identity, x)
        return x

    @contextmanager
    def _mode(self, deferring: bool) -> Iterator[None]:
        before, self.deferring = self.deferring, deferring
        try:
            yield
            self._flush()
        finally:
            self.deferring, self.queue = before, []

    def _submit(self, job: jobs.Job) -> None:
        self.queue.append(job)
        if not self.deferring:
            self._flush()

    def _flush(self) -> None:
        queue, self.queue = self.queue, []
        if queue:
            self.gpu.launch(waves.launches(queue))

    def _can_fuse(self, x: Product | RowSum, out: Sequence[Array]) -> bool:
        # An update is bound by memory, and in our own kernel hides behind other blocks' products.
        hidden = out and self.bf16 and self.gpu.is_hopper
        if isinstance(x, Product) and self._suits_cublas(x) and not hidden:
            return False
        # Other blocks would still be reading a factor while this one overwrites it.
        factors = [self.memory.view(a) for a in (x.a, x.b) if a is not None and out]
        return not any(self.memory.view(o).overlaps(f) for o in out for f in factors)

    def _suits_cublas(self, x: Product) -> bool:
        large = x.a.shape[2] >= CUBLAS_DEPTH and x.shape[1] * x.shape[2] >= CUBLAS_ELEMENTS
        # In fp32 our kernel, on the tensor cores, is about as fast as cuBLAS is without them.
        return not self.has_mma or (large and self.precision != "fp32")

    def _symbol(self, x: Any, listing: CListing, fused: Any, narrow: bool) -> Any:
        """What the formula is given for the argument x."""
        match x:
            case Product() if x is fused or self._suits_cublas(x):
                if x is fused:
                    z = listing.symbol("z", x.shape)
                else:
                    z = listing.read(arguments.array(self._cublas(x, narrow)), x.shape)
                return z if x.bias is None else z + self._symbol(x.bias, listing, fused, narrow)
            case RowSum() if x is fused:
                return listing.symbol("z", x.shape)
            case Noise(key, stream, shape):
                key = self.memory.view(
                    self.gpu.array(key, np.int32) if isinstance(key, np.ndarray) else key
                )
                return listing.read(arguments.noise(key, stream, shape[2]), shape)
            case ColumnIndex():
                return listing.read(arguments.column_index(), x.shape)
            case Gathered():
                return listing.read(*x)
            case float() | np.floating():
                return listing.read(arguments.number(float(x)), (1, 1, 1))
            case _ if getattr(x, "shape", ()):
                array = self.evaluate(x) if isinstance(x, Lazy) else x
                return listing.read(arguments.array(self.memory.view(array)), x.shape)
        return x

    def _job(
        self, f: Printed, shape: Shape, fused: Product | RowSum | None, uncached: bool
    ) -> jobs.Job:
        if isinstance(fused, Product):
            return product_job(f, shape, *self._factors(fused), self.precision, self.gpu, uncached)
        if isinstance(fused, RowSum):
            b = None if fused.b is None else self.memory.view(fused.b)
            return jobs.row_sum_job(f, shape, self.memory.view(fused.a), b)
        return jobs.map_job(f, shape)

    def _cublas(self, x: Product, narrow: bool) -> View:
        a, b = self._factors(x)
        z = self.memory.padded(
            x.shape, BF16 if narrow and x.shape[2] > tiles.WIDEST else np.float32
        )
        self._flush()
        view = self.memory.view(z)
        self.gpu.cublas.multiply(a, b, view, self.precision)
        return view

    def _factors(self, x: Product) -> tuple[Factor, Factor]:
        return self._factor(x.a), self._factor(x.b.mT)

    def _factor(self, x: Array) -> Factor:
        """x is (models, outer, k). It is copied only if its type or layout will not do."""
        view = self.memory.view(x).narrow()
        if view.ctype == ("bf16" if self.bf16 else "float") and (factor := as_factor(view)):
            return factor
        k_contiguous = view.strides[1] != 1
        x = x if k_contiguous else x.mT
        copy = self.memory.padded(x.shape, BF16 if self.bf16 else np.float32)
        return Factor(self.memory.view(self.map(identity, x, out=[copy])), k_contiguous)
