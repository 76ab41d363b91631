// What the resident engine's kernel is made of. resident.py prints the kernel, as a loop over the
// steps in which a team takes each job in turn, and teams.py explains the plan.

#if __CUDA_ARCH__ >= 900

enum Barrier { NO_BARRIER, CREW, TEAM };

// One block's view of its team.
template <int CREW_SIZE, int TEAM_SIZE>
struct Member {
  unsigned model = blockIdx.x / TEAM_SIZE, number = blockIdx.x % TEAM_SIZE;
  unsigned* arrivals;  // the team's count, from 0
  unsigned expected = 0;
  bool waiting = false;  // It has arrived at a barrier and not passed it yet.

  // A barrier comes in two halves. Between them a block starts on its next job: it works out
  // addresses, draws random numbers and loads what is settled.
  template <Barrier BARRIER>
  DEVICE void arrive() {
    waiting = true;
    if (BARRIER == CREW && CREW_SIZE > 1) arrive_in_cluster();
    if (BARRIER == TEAM) {
      expected += TEAM_SIZE;
      if (thread() == 0)
        asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(arrivals) : "memory");
    }
  }

  template <Barrier BARRIER>
  DEVICE void pass() {
    if (!waiting) return;
    waiting = false;
    if (BARRIER == CREW && CREW_SIZE > 1) wait_for_cluster();
    if (BARRIER == TEAM) {
      for (unsigned seen = 0; thread() == 0 && seen < expected;)
        asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(arrivals) : "memory");
      __syncthreads();
    }
  }

  template <Barrier BARRIER, int SETTLED>
  struct Gate {
    Member& member;

    static constexpr DEVICE int has_settled(int reads) { return reads & SETTLED; }
    DEVICE void pass() { member.template pass<BARRIER>(); }
    DEVICE void nearly_done() {}
  };

  // Does this block's share of a job that has BLOCKS blocks for each model. The whole team shares
  // them, or each crew has the next PER_CREW. They are dealt out from member SHIFT on.
  template <Barrier AFTER, int BLOCKS, int PER_CREW, int SHIFT, int SETTLED, class Job, class... Held>
  DEVICE void take(const Job& job, int step, Held&&... held) {
    constexpr int AMONG = PER_CREW ? CREW_SIZE : TEAM_SIZE, COUNT = PER_CREW ? PER_CREW : BLOCKS;
    Gate<AFTER, SETTLED> gate = {*this};
    unsigned first = number / CREW_SIZE * PER_CREW, own = (number + AMONG - SHIFT) % AMONG;
#pragma unroll 1
    for (unsigned round = 0; round < COUNT; round += AMONG) {
      if (round + own >= COUNT || first + round + own >= BLOCKS) break;
      job.run(step, model * BLOCKS + first + round + own, gate, held...);
      __syncthreads();  // The next job takes this one's shared memory.
    }
  }
};

#endif
