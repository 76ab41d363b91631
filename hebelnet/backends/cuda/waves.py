"""Packing jobs into as few kernel launches as their dependencies allow.

A small step is bound by the number of launches in a row, not by its arithmetic. So each job joins
the earliest *wave* after all the jobs whose memory it conflicts with, and a wave is one kernel
whose blocks are shared out among its jobs. That is how a layer's update comes to run beside the
backward product of the layer below, and never before the product that reads its old weights.
"""

import struct
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from hebelnet.backends.cuda.arguments import View
from hebelnet.backends.cuda.jobs import THREADS, Job

MAX_JOBS = 8  # more would only make the kernel slow to compile
MAX_ARGUMENT_BYTES = 4000
HEADERS = ("ptx.cuh", "arrays.cuh", "random.cuh", "formula.cuh", "map.cuh", "product.cuh")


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
    size = sum(len(own.data) for own in (*jobs, job))
    return len(jobs) < MAX_JOBS and size <= MAX_ARGUMENT_BYTES


def _merged(jobs: Sequence[Job]) -> Launch:
    lines = [f'#include "{header}"' for header in HEADERS]
    for i, job in enumerate(jobs):
        lines += [
            f"namespace n{i} {{",
            job.source,
            f"static_assert(sizeof(Job) == {len(job.data)});",
            "}",
        ]
    fields = " ".join(f"n{i}::Job job{i};" for i in range(len(jobs)))
    lines += [
        f"struct Wave {{ int blocks[{MAX_JOBS}]; {fields} }};",
        f'extern "C" __global__ __launch_bounds__({THREADS}, 2) void wave(const Wave w) {{',
        "  wait_for_previous_kernel();",
        "  int block = blockIdx.x;",
    ]
    for i in range(len(jobs) - 1):
        lines += [
            f"  if (block < w.blocks[{i}]) return w.job{i}.run(block);",
            f"  block -= w.blocks[{i}];",
        ]
    lines += [f"  w.job{len(jobs) - 1}.run(block);", "}"]
    blocks = [job.blocks for job in jobs] + [0] * (MAX_JOBS - len(jobs))
    data = struct.pack(f"{MAX_JOBS}i", *blocks) + b"".join(job.data for job in jobs)
    return Launch("\n".join(lines), data, sum(blocks), max(job.shared_bytes for job in jobs))
