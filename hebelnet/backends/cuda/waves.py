"""Packing jobs into as few kernel launches as their dependencies allow.

A small step is bound by the number of launches in a row, not by its arithmetic. So each job joins
the earliest *wave* after all the jobs whose memory it conflicts with, and a wave is one kernel
whose blocks are shared out among its jobs. That is how a layer's update comes to run beside the
backward product of the layer below, and never before the product that reads its old weights.
"""

import struct
from collections import defaultdict
from collections.abc import Sequence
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
struct Wave {{ int starts[16]; {fields} }};
static_assert(sizeof(Wave) == {size}, "Python and CUDA must lay the arguments out alike");
extern "C" __global__ __launch_bounds__(THREADS, 2) void wave(GRID_CONSTANT const Wave w) {{
  wait_for_previous_kernel();
  int block = blockIdx.x;
  {calls}
}}
"""


class Launch(NamedTuple):
    source: str  # defines the kernel `wave`, which has one argument
    data: bytes
    blocks: int
    shared_bytes: int


class Queue:
    """Jobs not launched yet. They hold on to their arrays, so no memory is reused among them."""

    def __init__(self) -> None:
        self.waves: list[list[Job]] = []
        self.uses: dict[int, list[tuple[View, bool, int]]] = defaultdict(list)

    def add(self, job: Job) -> None:
        uses = [(view, False) for view in job.reads] + [(view, True) for view in job.writes]
        after = [
            wave + 1
            for view, writes in uses
            for other, other_writes, wave in self.uses[id(view.owner)]
            if (writes or other_writes) and view.overlaps(other)
        ]
        wave = max(after, default=0)
        while wave < len(self.waves) and not _has_room(self.waves[wave], job):
            wave += 1
        if wave == len(self.waves):
            self.waves.append([])
        self.waves[wave].append(job)
        for view, writes in uses:
            self.uses[id(view.owner)].append((view, writes, wave))

    def launches(self) -> list[Launch]:
        return [_merged(jobs) for jobs in self.waves]


def _has_room(jobs: Sequence[Job], job: Job) -> bool:
    size = sum(len(_padded(own.data)) for own in (*jobs, job))
    return len(jobs) < MAX_JOBS and size <= MAX_ARGUMENT_BYTES


def _merged(jobs: Sequence[Job]) -> Launch:
    places = range(len(jobs))
    source = _KERNEL.format(
        jobs="\n".join(f"namespace n{i} {{\n{job.source}\n}}" for i, job in enumerate(jobs)),
        fields=" ".join(f"alignas({ALIGNMENT}) n{i}::Job job{i};" for i in places),
        size=ALIGNMENT + sum(len(_padded(job.data)) for job in jobs),
        calls=" else\n  ".join(
            f"if (block < w.starts[{i + 1}]) w.job{i}.run(block - w.starts[{i}]);" for i in places
        ),
    )
    starts = list(accumulate((job.blocks for job in jobs), initial=0))
    parts = struct.pack(f"{len(starts)}i", *starts), *(job.data for job in jobs)
    shared_bytes = max(job.shared_bytes for job in jobs)
    return Launch(source, b"".join(map(_padded, parts)), starts[-1], shared_bytes)


def _padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % ALIGNMENT)
