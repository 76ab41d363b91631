"""The resident engine: all the steps of a burst as one kernel.

It runs the same jobs as the graph engine. But its blocks stay, so a barrier takes the place of each
launch, their code stays in the instruction cache, and a model's weights stay in the L2 cache while
its team takes step after step. teams.py decides which block does what.

It cannot deadlock on a shared GPU. A team of one crew is a cluster, which the hardware starts as a
whole; larger teams are launched cooperatively, and so start only when there is room for them all.
"""

import struct
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from hebelnet.backends.cuda import teams
from hebelnet.backends.cuda.arguments import ITEM_BYTES, View
from hebelnet.backends.cuda.jobs import Job
from hebelnet.backends.cuda.teams import Plan, Team
from hebelnet.backends.cuda.waves import ALIGNMENT, Launch, padded

if TYPE_CHECKING:
    from hebelnet.backends.cuda.gpu import Gpu

CREW = 8
MAX_ARGUMENT_BYTES = 32_000
LONG_WAVE = 8.0  # microseconds; from here on, two blocks to a multiprocessor gain more than staying

_KERNEL = """\
#include "jobs.cuh"
{jobs}
template <class Job> struct alignas({alignment}) Slot {{ Job job; }};
struct Program {{
  static constexpr int TURNS = {turns};
  unsigned* arrivals;
  int pitch, steps;
  Turn turns[TURNS];
  {fields}
  template <class Gate>
  DEVICE void run(const Turn& turn, int step, int block, Gate& gate) const {{
    switch (turn.type) {{
      {cases}
    }}
  }}
}};
static_assert(sizeof(Program) == {size}, "Python and CUDA must lay the arguments out alike");
extern "C" __global__ __launch_bounds__(THREADS, 2) void run(GRID_CONSTANT const Program p) {{
  AfterLastKernel().pass();
  run_resident<{team.crew}, {team.size}>(p);
}}
"""
_CASE = "case {0}: jobs{0}[turn.index].job.run(step, block, gate); break;"


class UnsuitedError(Exception):
    """Says why the graph engine is to run these jobs."""


def launch(jobs: Sequence[Job], steps: int, arrivals: View, gpu: "Gpu", forced: bool) -> Launch:
    """`arrivals` has a zero for each model. Unless `forced`, it is refused where it is slower."""
    models = arrivals.shape[0]
    if not gpu.has_clusters:
        raise UnsuitedError("the resident engine needs a Hopper or later GPU, and CUDA 12.3")
    if not forced:
        raise UnsuitedError("the resident engine is slower")
    if any(job.shape[0] % models for job in jobs):
        raise UnsuitedError("a layer computes something that the models share")
    if not forced and (size := _changed_bytes(jobs) // models) > gpu.cache_bytes // 2:
        raise UnsuitedError(f"a step changes {size >> 20} MiB, more than stays in the GPU's cache")

    plan = min(
        (teams.plan(jobs, models, team) for team in _teams(models, gpu.processors)),
        key=lambda plan: plan.microseconds,
    )
    waves = sum(turn.then != teams.NO_BARRIER for turn in plan.turns)
    if not forced and plan.team.crews > 1 and plan.microseconds > LONG_WAVE * waves:
        raise UnsuitedError("the products are large enough to hide their launches")
    result = _printed(plan, steps, arrivals)
    if len(result.data) > MAX_ARGUMENT_BYTES:
        raise UnsuitedError(f"a step has {len(jobs)} parts, too many for one kernel")
    if gpu.blocks_at_once(result) < (result.blocks if result.together else 1):
        raise UnsuitedError("the GPU has no room for all its blocks at once")
    return result


def _teams(models: int, processors: int) -> list[Team]:
    most = max(1, processors // (CREW * models))
    return [Team(CREW, crews) for crews in sorted({1, most})]


def _changed_bytes(jobs: Sequence[Job]) -> int:
    views = {view.address: view for job in jobs for view in job.writes}.values()
    return sum(
        view.shape[0]
        * view.shape[1]
        * view.shape[2]
        * (ITEM_BYTES[view.ctype] + 2 * (view.twin > 0))
        for view in views
    )


def _printed(plan: Plan, steps: int, arrivals: View) -> Launch:
    """Jobs that differ only in their arguments, as those of like layers do, share their code."""
    types: dict[str, list[Job]] = defaultdict(list)
    head = struct.pack("Qii", arrivals.address, arrivals.strides[0], steps)
    for turn in plan.turns:
        job = turn.job
        index = len(types[job.source])
        types[job.source].append(job)
        head += struct.pack("7i", list(types).index(job.source), index, *turn[1:])
    jobs = [job for own in types.values() for job in own]
    data = b"".join(map(padded, (head, *(job.data for job in jobs))))
    source = _KERNEL.format(
        jobs="\n".join(f"namespace n{i} {{\n{text}\n}}" for i, text in enumerate(types)),
        fields="\n  ".join(
            f"Slot<n{i}::Job> jobs{i}[{len(own)}];" for i, own in enumerate(types.values())
        ),
        cases="\n      ".join(map(_CASE.format, range(len(types)))),
        alignment=ALIGNMENT,
        turns=len(jobs),
        size=len(data),
        team=plan.team,
    )
    blocks, shared_bytes = arrivals.shape[0] * plan.team.size, max(j.shared_bytes for j in jobs)
    return Launch(source, data, blocks, shared_bytes, plan.team.crew, plan.team.crews > 1)
