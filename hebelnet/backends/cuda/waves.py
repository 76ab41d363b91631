"""Packing jobs into as few kernel launches as their dependencies allow.

A small step is bound by the number of launches in a row, not by its arithmetic. So each job joins
the earliest *wave* after all the jobs whose memory it conflicts with, and a wave is one kernel
whose blocks are shared out among its jobs. That is how a layer's update comes to run beside the
backward product of the layer below, and never before the product that reads its old weights.
"""

import struct
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

from hebelnet.backends.cuda.arguments import View
from hebelnet.backends.cuda.jobs import Job

MAX_JOBS = 8  # more would only make the kernel slow to compile
MAX_ARGUMENT_BYTES = 4000
ALIGNMENT = 64  # of each job's arguments: a tensor map needs it

_KERNEL = """\
#include "jobs.cuh"
{jobs}
struct Wave {{ int step, starts[15]; {fields} }};
static_assert(sizeof(Wave) == {size}, "Python and CUDA must lay the arguments out alike");
extern "C" __global__ __launch_bounds__(THREADS, 2) void run(GRID_CONSTANT const Wave w) {{
  AfterLastKernel gate;
  int block = blockIdx.x;
  {calls}
}}
"""
_CALL = "if (block < w.starts[{0} + 1]) w.job{0}.run(w.step, block - w.starts[{0}], gate);"


class Launch(NamedTuple):
    source: str  # defines the kernel `run`, which has one argument
    data: bytes
    blocks: int
    shared_bytes: int
    cluster: int = 1
    together: bool = False  # its blocks wait for each other, so it must not start until all can

    def at_step(self, step: int) -> "Launch":
        return self._replace(data=struct.pack("i", step) + self.data[4:])


def launches(jobs: Iterable[Job]) -> list[Launch]:
    return [_merged(wave) for wave in in_waves(jobs, _has_room)]


def in_waves(jobs: Iterable[Job], has_room: Callable[[list[Job]], bool]) -> list[list[Job]]:
    """The jobs hold on to their arrays, so no memory is reused among them."""
    waves: list[list[Job]] = []
    earlier: dict[int, list[tuple[View, bool, int]]] = defaultdict(list)
    for job in jobs:
        after = [
            wave + 1
            for view, writes in uses(job)
            for other, other_writes, wave in earlier[id(view.owner)]
            if (writes or other_writes) and view.overlaps(other)
        ]
        wave = max(after, default=0)
        while wave < len(waves) and not has_room([*waves[wave], job]):
            wave += 1
        if wave == len(waves):
            waves.append([])
        waves[wave].append(job)
        for view, writes in uses(job):
            earlier[id(view.owner)].append((view, writes, wave))
    return waves


def uses(job: Job) -> list[tuple[View, bool]]:
    """Each array of the job, and whether it is written."""
    return [(view, False) for view in job.reads] + [(view, True) for view in job.writes]


def padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % ALIGNMENT)


def _has_room(jobs: Sequence[Job]) -> bool:
    size = sum(len(padded(job.data)) for job in jobs)
    clusters = {job.cluster for job in jobs} - {1}
    return len(jobs) <= MAX_JOBS and size <= MAX_ARGUMENT_BYTES and len(clusters) <= 1


def _merged(jobs: Sequence[Job]) -> Launch:
    jobs = sorted(jobs, key=lambda job: -job.cluster)  # so that each starts at a whole cluster
    places, cluster = range(len(jobs)), jobs[0].cluster
    source = _KERNEL.format(
        jobs="\n".join(f"namespace n{i} {{\n{job.source}\n}}" for i, job in enumerate(jobs)),
        fields=" ".join(f"alignas({ALIGNMENT}) n{i}::Job job{i};" for i in places),
        size=ALIGNMENT + sum(len(padded(job.data)) for job in jobs),
        calls=" else\n  ".join(map(_CALL.format, places)),
    )
    starts = list(accumulate((job.blocks for job in jobs), initial=0))
    parts = struct.pack(f"4x{len(starts)}i", *starts), *(job.data for job in jobs)
    blocks, shared_bytes = starts[-1] + -starts[-1] % cluster, max(j.shared_bytes for j in jobs)
    return Launch(source, b"".join(map(padded, parts)), blocks, shared_bytes, cluster)
