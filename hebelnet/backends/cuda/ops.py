"""`Ops` on a GPU: from an op list to launches, and the choice of an engine for a training step."""

import functools
import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from hebelnet.backends.cuda.codegen import launches, resident
from hebelnet.backends.cuda.codegen.launches import Launch
from hebelnet.backends.cuda.codegen.lowering import job_of
from hebelnet.backends.cuda.codegen.relocation import row_kernel
from hebelnet.backends.cuda.schedule.fused.grouping import fuse_fully
from hebelnet.backends.cuda.schedule.jobs import Job
from hebelnet.backends.cuda.schedule.launch_groups import in_launch_groups
from hebelnet.backends.cuda.schedule.long_sums import split_long_sums
from hebelnet.backends.cuda.schedule.memory import BF16, Memory, with_padding
from hebelnet.backends.cuda.schedule.products import CUBLAS, Products
from hebelnet.backends.cuda.schedule.resident import UnsuitedError, schedule
from hebelnet.backends.formulas import identity
from hebelnet.backends.interface import Formula, step_rows
from hebelnet.backends.lazy import Array, Noise, Shape
from hebelnet.backends.op_list import Intermediate, Op, allocation, show
from hebelnet.backends.tracer import Tracer
from hebelnet.core.errors import SettingError

if TYPE_CHECKING:
    from hebelnet.backends.cuda.runtime.gpu import Gpu

T = TypeVar("T")


class CudaOps(Tracer):
    engine = "graph"
    dtype = np.float32
    flops = 5e13
    loaders = 4

    def __init__(self, gpu: "Gpu", precision: str, engine: str = "auto") -> None:
        super().__init__()
        self.gpu, self.device, self.wanted_engine = gpu, f"cuda:{gpu.index}", engine
        self.memory, has_mma = Memory(gpu), gpu.capability >= 80
        self.products = Products(gpu, self.memory, precision if has_mma else "fp32", has_mma)
        self.bf16, self.exact_sizes = self.products.precision == "bf16", False

    def execute(self, ops: list[Op], local: Collection[int] = ()) -> None:
        self._launch(self._optimized(ops, local))

    def repeat(self, step: Callable[..., None], tables: Sequence[Array], steps: int) -> None:
        """A step made of jobs alone is traced once, and then launched again or made resident."""
        exact = not self.quick_start or self.wanted_engine == "resident"
        with self.deferred(), self.memory.stepping(tables, steps), self._for_exact_sizes(exact):
            before = self.gpu.recorded()
            step(*step_rows(tables, steps, 0))
            ops = self._optimized(*self.close())
            if self.gpu.recorded() > before or any(op.tile == CUBLAS for op in ops):
                self._use_graph("a layer runs its own array code, or cuBLAS has a product")
                self._launch(ops)
                del ops  # so that the next step has its memory
                for i in range(1, steps):
                    step(*step_rows(tables, steps, i))
                    self.execute(*self.close())
                return
            jobs = [job_of(op, self.products) for op in ops]
        models = max(map(len, tables))
        try:
            streams = [[self._resident(jobs, steps, models)]]
        except UnsuitedError as reason:
            self._use_graph(str(reason))
            once = launches.launches(self._scheduled(jobs), exact)
            streams = launches.on_streams(once, steps, models, self.gpu.processors)
        self.gpu.launch(*streams)

    def record(self, work: Callable[[], T], exact_sizes: bool = False) -> Callable[[], T]:
        def recorded() -> T:
            with self._for_exact_sizes(exact_sizes):
                return self.run(work)

        return self.gpu.record(recorded)

    def row_function(
        self, work: Callable[[Array], Array], shape: Shape
    ) -> Callable[[Any], Any] | None:
        with self.deferred():
            z = work(x := self.contiguous(shape, np.float32))
            out = self.map(identity, z, out=[self.contiguous(z.shape, np.float32)])
            ops = self._optimized(*self.close(out))
        if [op.kind for op in ops] != ["fused"]:
            return None
        kernel = row_kernel(job_of(ops[0], self.products), *map(self.memory.view, (x, out)))
        return kernel and functools.partial(self.gpu.run_on_rows, kernel)

    def is_compiling(self) -> bool:
        return bool(self.gpu.unfinished)

    def finish_recordings(self) -> None:
        self.gpu.finish_recordings()

    def map(self, formula: Formula, *args: Any, out: Sequence[Array] = (), **options: bool) -> Any:
        return super().map(formula, *map(self._with_key_on_device, args), out=out, **options)

    def evaluate(self, x: Any) -> Array:
        return self.map(identity, x) if getattr(x, "dtype", None) == BF16 else super().evaluate(x)

    def allocate(self, shape: Shape, low_precision: bool = False, operand: bool = False) -> Array:
        if shape[2] == 1 and not operand:  # padding would make a column eight times as large
            return self.contiguous(shape, np.float32)
        dtype = BF16 if low_precision and self.bf16 else np.float32
        return self.memory.padded(shape, dtype, bf16_copy=operand and self.bf16)

    def contiguous(self, shape: Shape, dtype: Any) -> Array:
        return self.gpu.empty(shape, dtype)

    def zeros(self, shape: Shape, operand: bool = False) -> Array:
        if self.deferring:  # as an op, since only ops are repeated
            return super().zeros(shape, operand)
        x = self.allocate(shape, operand=operand)
        self.gpu.clear(whole := x if x.base is None else x.base)
        self.products.state_bytes += whole.nbytes
        return x

    def array(self, values: Array) -> Array:
        return self.gpu.array(values, np.int32 if values.dtype.kind == "i" else np.float32)

    def assign(self, out: Array, values: Array) -> None:
        if out.flags.c_contiguous and id(out.base) not in self.memory.with_bf16_copy:
            self.flush()
            self.gpu.copy(out, values)
        elif isinstance(values, np.ndarray) and self.memory.is_small_and_padded(out):
            whole = with_padding(out)
            host = np.zeros(whole.shape, np.float32)  # so that no kernel has to be compiled
            host[..., : out.shape[-1]] = values
            self.assign(whole, host)
        else:
            self.map(identity, self.array(values), out=[out])

    def copy_rows(self, *pairs: tuple[Array, Array]) -> None:
        self.gpu.copy_rows(pairs)

    def located(self, x: Array) -> Any:
        return self.gpu.located(x)

    def send(self, out: Array, values: Array) -> None:
        self.gpu.sender.send(out, values)

    def await_sent(self) -> None:
        self.gpu.sender.wait()

    def to_host(self, x: Array) -> np.ndarray:
        if not x.flags.c_contiguous and self.memory.is_small_and_padded(x):
            return self.to_host(with_padding(x))[..., : x.shape[-1]].copy()
        if not x.flags.c_contiguous or x.dtype == BF16:
            x = self.map(identity, x, out=[self.gpu.empty(x.shape, np.float32)])
        self.flush()
        return self.gpu.to_host(x)

    def to_caller(self, x: Array, like: Any) -> Any:
        return self.gpu.to_caller(x, like)

    def holds(self, x: Any) -> bool:
        return self.gpu.holds(x)

    def free_bytes(self) -> int:
        return self.gpu.free_bytes()

    def active(self) -> AbstractContextManager[object]:
        return self.gpu.active()

    def ordered(self, like: Any = None) -> AbstractContextManager[object]:
        return self.gpu.ordered(like)

    def for_prediction(self) -> "CudaOps":
        ops = type(self)(self.gpu, "fp32")
        ops.quick_start = self.quick_start
        return ops

    def _optimized(self, ops: list[Op], local: Collection[int]) -> list[Op]:
        products = self.products
        common = self.quick_start and not self.exact_sizes
        lasting = _written(ops) - set(local)
        ops = products.convert_operands(products.fuse(ops))
        if products.has_mma and self.wanted_engine != "resident":
            ops = fuse_fully(ops, _written(ops) - lasting, products)
        return products.choose_tiles(split_long_sums(ops, products), common)

    def _scheduled(self, jobs: Sequence[Job]) -> list[list[Job]]:
        groups = in_launch_groups(jobs)
        show("in launches:", [[job.op for job in group] for group in groups], self.names)
        return groups

    def _launch(self, ops: Sequence[Op]) -> None:
        for by_cublas, part in itertools.groupby(ops, lambda op: op.tile == CUBLAS):
            if not by_cublas:
                groups = self._scheduled([job_of(op, self.products) for op in part])
                self.gpu.launch(launches.launches(groups, self.exact_sizes))
                continue
            for op in part:
                show("by cuBLAS:", [[op]], self.names)
                (a, b), z = self.products.operands(op), self.memory.view(op.outputs[0])
                self.gpu.multiply(a, b, z, self.products.precision)

    def _resident(self, jobs: list[Job], steps: int, models: int) -> Launch:
        if self.wanted_engine == "graph":
            raise UnsuitedError("as asked")
        if self.quick_start and self.wanted_engine == "auto":
            raise UnsuitedError("a short run takes kernels that serve any table")
        if any(job.op.kind == "fused" for job in jobs):
            raise UnsuitedError("the layers are fully fused")
        gpu, room = self.gpu, self.gpu.most_shared_bytes

        def room_for(cluster_size: int) -> int:
            return gpu.blocks_at_once(resident.placeholder(cluster_size, room))

        plan = schedule(jobs, models, gpu, room_for, forced=self.wanted_engine == "resident")
        show("in a resident kernel:", [[job.op for job in jobs]], self.names)
        with self.deferred():
            arrivals = self.zeros((models, 1, 32))  # a cache line each
        self.engine, self.reason = "resident", "one kernel takes many steps"
        return resident.launch(plan, steps, self.memory.view(arrivals), room)

    def _use_graph(self, reason: str) -> None:
        if self.wanted_engine == "resident":
            raise SettingError(f"engine cannot be resident here: {reason}", "engine")
        self.engine, self.reason = "graph", reason

    def _with_key_on_device(self, x: Any) -> Any:
        if isinstance(x, Noise) and isinstance(x.key, np.ndarray):
            return Noise(self.gpu.array(x.key, np.int32), x.stream, x.shape)
        return x

    @contextmanager
    def _for_exact_sizes(self, exact: bool) -> Iterator[None]:
        before, self.exact_sizes = self.exact_sizes, exact
        try:
            yield
        finally:
            self.exact_sizes = before


def _written(ops: Sequence[Op]) -> set[int]:
    arrays = (x for op in ops for x in op.outputs if not isinstance(x, Intermediate))
    return set(map(allocation, arrays))
