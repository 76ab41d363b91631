// The resident engine's kernel: many steps in one launch. resident.py explains the plan.

#if __CUDA_ARCH__ >= 900

enum Barrier { NO_BARRIER, CREW, TEAM };

// One job of the step.
struct Turn {
  int type, index;  // which it is
  int blocks;       // of its blocks, so many belong to each model
  int per_crew;     // and so many to each crew's rows; 0 if the whole team shares them
  int shift;        // the member that takes the first, so that a wave's jobs go to different ones
  int settled;      // the factors that the last barrier does not guard; see ProductJob
  Barrier then;
};

// A barrier in two halves. Between them a block can find its next job and work out its addresses.
template <int CREW_SIZE, int TEAM_SIZE>
struct TeamGate {
  unsigned* arrivals;
  unsigned expected = 0;
  Barrier pending = NO_BARRIER;
  int settled = 0;

  DEVICE int settled_factors() const { return settled; }

  // The block has just met at __syncthreads.
  DEVICE void arrive(Barrier barrier) {
    pass();
    pending = barrier == TEAM && TEAM_SIZE == CREW_SIZE ? CREW : barrier;
    if (pending == CREW) arrive_in_cluster();
    if (pending == TEAM) {
      expected += TEAM_SIZE;
      if (thread() == 0)
        asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(arrivals) : "memory");
    }
  }

  DEVICE void pass() {
    if (pending == CREW) wait_for_cluster();
    if (TEAM_SIZE > CREW_SIZE && pending == TEAM) {
      for (unsigned seen = 0; thread() == 0 && seen < expected;)
        asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(arrivals) : "memory");
      __syncthreads();
    }
    pending = NO_BARRIER;
  }
};

// `Program` has the `steps`, the TURNS `turns` of each, a counter for each team in `arrivals`, and
// run(turn, step, block, gate), which calls that turn's job.
template <int CREW_SIZE, int TEAM_SIZE, class Program>
DEVICE void run_resident(const Program& program) {
  unsigned model = blockIdx.x / TEAM_SIZE, member = blockIdx.x % TEAM_SIZE;
  TeamGate<CREW_SIZE, TEAM_SIZE> gate = {program.arrivals + model * program.pitch};
#pragma unroll 1
  for (int step = 0; step < program.steps; step++)
#pragma unroll 1
    for (int t = 0; t < Program::TURNS; t++) {
      const Turn& turn = program.turns[t];
      int begin = member / CREW_SIZE * turn.per_crew, end = turn.blocks;
      int stride = turn.per_crew ? CREW_SIZE : TEAM_SIZE;
      if (turn.per_crew) end = min(end, begin + turn.per_crew);
      gate.settled = turn.settled;
      unsigned own = member + TEAM_SIZE - turn.shift;
#pragma unroll 1
      for (int i = begin + (turn.per_crew ? own % CREW_SIZE : own % TEAM_SIZE); i < end;
           i += stride) {
        program.run(turn, step, model * turn.blocks + i, gate);
        __syncthreads();  // The next job takes this one's shared memory.
      }
      if (turn.then != NO_BARRIER) gate.arrive(turn.then);
    }
  gate.pass();
}

#endif
