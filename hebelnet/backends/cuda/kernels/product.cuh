// A formula of z = a b, on the tensor cores. z never leaves the chip.
//
// A block computes one tile of z. It walks along the sum in slabs, copying several ahead into
// shared memory while it multiplies one. With small batches there are few tiles, so the sum is
// split too: among the block's warps, and on Hopper among the SPLIT blocks of a cluster. The parts
// meet in shared memory, from where the formula takes them a quad at a time.

#if __CUDA_ARCH__ >= 800

// How the factors lie in memory.
template <bool K_CONTIGUOUS_, class Strides_>
struct Layout {
  static constexpr bool K_CONTIGUOUS = K_CONTIGUOUS_;
  using Strides = Strides_;
};

template <class F, class E, class Multiplier, class Copy, class T, class LayoutA, class LayoutB>
struct ProductJob {
  using A = Slab<typename Multiplier::Precision, T::ROWS, T::SLAB_BYTES, LayoutA::K_CONTIGUOUS>;
  using B = Slab<typename Multiplier::Precision, T::COLUMNS, T::SLAB_BYTES, LayoutB::K_CONTIGUOUS>;
  using Sums = typename T::Sums;
  using Inputs = typename F::Inputs;

  // A block applies the formula to OWN_ROWS of the tile, in PASSES passes. LANES threads share a
  // row, and each has the formula's inputs for AHEAD passes on their way.
  static constexpr int OWN_ROWS = T::ROWS / T::SPLIT, PARTS = T::SPLIT * T::WARPS_DEEP;
  static constexpr int LANES = T::COLUMNS / 4, ROWS_AT_ONCE = THREADS / LANES;
  static constexpr int PASSES = parts(OWN_ROWS, ROWS_AT_ONCE), AHEAD = PASSES < 4 ? PASSES : 4;
  static constexpr int PITCH = T::COLUMNS + 8;  // of z in shared memory
  // An update waits mostly for its weights and their state, so they are fetched during the
  // product if there are registers to spare.
  static constexpr bool READS_EARLY = sizeof(Sums) <= 32 * 4;
  // It also asks for those of a block that has yet to start, so that memory is never idle.
  static constexpr int LATER = 200;

  typename Copy::template Factor<A, typename LayoutA::Strides> a;
  typename Copy::template Factor<B, typename LayoutB::Strides> b;
  E extent;
  F f;

  template <class Gate>
  DEVICE void run(int step, unsigned block, Gate& gate) const {
    Place own = start(step, block, gate);
    Inputs inputs[AHEAD];
    if (READS_EARLY && gate.has_settled(INPUTS) && finishes()) read(inputs, own);
    fill(step, block, gate);
    if (READS_EARLY && !gate.has_settled(INPUTS) && finishes()) read(inputs, own);
    if (READS_EARLY && extent.models == 1) prefetch(step, block + LATER);
    multiply(step, block, gate);
    if (!finishes()) return;

    if (!READS_EARLY) read(inputs, own);
#pragma unroll 1
    for (int pass = 0; pass < PASSES; pass += AHEAD)
#pragma unroll
      for (int i = 0; i < AHEAD; i++) {
        Quad results[F::OUTPUTS];
        Place p = compute(results, inputs[i], own, pass + i);
        if (p.valid > 0) f.write(p, results, 0);
        if (pass + AHEAD < PASSES) f.reread(inputs[i], inside(place(own, pass + AHEAD + i)));
      }
  }

  // In the resident engine a block can have the same tile of an update at every step. Then the
  // weights and their state stay in its registers, and `unread` results are stored only at the end.
  using Held = Inputs[PASSES];

  template <class Gate>
  DEVICE void run(int step, unsigned block, Gate& gate, Held& held, int unread) const {
    Place own = start(step, block, gate);
    fill(step, block, gate);
    if (step == 0) {
#pragma unroll
      for (int pass = 0; pass < PASSES; pass++) held[pass] = f.read(inside(place(own, pass)));
    }
    Inputs inputs = f.read(inside(place(own, 0)));
    multiply(step, block, gate);
#pragma unroll
    for (int pass = 0; pass < PASSES; pass++) {
      f.reread(inputs, inside(place(own, pass)));
      F::recall(inputs, held[pass]);  // and the compiler drops the loads that this replaces
      Quad results[F::OUTPUTS];
      Place p = compute(results, inputs, own, pass);
      if (p.valid > 0) f.write(p, results, unread);
      F::carry(held[pass], results);
    }
  }

  // A block's tile, and its slabs of the sum.
  struct Share {
    Place corner;
    int rank, first, slabs;

    DEVICE Place own() const {
      return {corner.step, corner.model, corner.row + rank * OWN_ROWS, corner.column};
    }
  };

  DEVICE Share share(int step, unsigned block) const {
    unsigned down = parts(extent.rows, T::ROWS), across = parts(extent.columns, T::COLUMNS);
    unsigned rank = block % T::SPLIT, tile = block / T::SPLIT, strip = tile / across;
    int model = extent.models > 1 ? strip / down : 0, row = (strip - model * down) * T::ROWS;
    int all = parts(extent.depth, A::DEPTH), first = all * rank / T::SPLIT;
    int slabs = all % T::SPLIT ? all * (rank + 1) / T::SPLIT - first : all / T::SPLIT;
    return {{step, model, row, int(tile % across * T::COLUMNS)}, int(rank), first, slabs};
  }

  static DEVICE bool finishes() { return thread() / 32 * 32 < OWN_ROWS * LANES; }

  // All that can be done before the gate. Returns the corner of this block's own rows.
  template <class Gate>
  DEVICE Place start(int step, unsigned block, Gate& gate) const {
    Share s = share(step, block);
    a.prepare();
    b.prepare();
    Copy::start(T::STAGES);
    if (gate.has_settled(FACTORS)) {
      Copy::before_first();
#pragma unroll
      for (int slab = 0; slab < T::STAGES; slab++) copy(gate.has_settled(FACTORS), s, slab);
    }
    return s.own();
  }

  template <class Gate>
  DEVICE void fill(int step, unsigned block, Gate& gate) const {
    Share s = share(step, block);
    gate.pass();
    Copy::before_first();
#pragma unroll
    for (int slab = 0; slab < T::STAGES; slab++) {
      copy(FACTORS & ~gate.has_settled(FACTORS), s, slab);
      Copy::end_slab();  // even of none, so that the count of slabs under way holds
    }
  }

  // Leaves the parts of z in shared memory.
  template <class Gate>
  DEVICE void multiply(int step, unsigned block, Gate& gate) const {
    constexpr int LAG = T::STAGES > 1 ? Multiplier::LAG : 0;
    Share s = share(step, block);
    Sums sums = {};
#pragma unroll 1
    for (int slab = 0; slab < s.slabs; slab++) {
      Copy::template wait<T::STAGES - 1 - LAG, Multiplier>(slab % T::STAGES, slab / T::STAGES);
      char *rows = stage(slab), *columns = rows + A::BYTES;
      if constexpr (T::TURNED) Multiplier::template multiply<T, B, A>(sums, columns, rows);
      else Multiplier::template multiply<T, A, B>(sums, rows, columns);
      if (slab < LAG) continue;
      if (int next = slab - LAG + T::STAGES; T::STAGES > 1 && next < s.slabs) {
        __syncthreads();  // Everyone is done with the slab whose stage it takes.
        copy(FACTORS, s, next);
      }
      Copy::end_slab();
    }
    Multiplier::template finish<T>(sums);
    // The next kernel's blocks then crowd onto the first multiprocessors that have room. That costs
    // more than it saves if they are bound by arithmetic, as they are in all but bf16.
    if (A::SIZE == 2) gate.nearly_done();
    __syncthreads();  // The sums take the slabs' place.
    Copy::stop(T::STAGES);
    deposit(sums, s.rank);
  }

  static DEVICE char* stage(int slab) {
    return shared_bytes + BARRIER_BYTES + slab % T::STAGES * (A::BYTES + B::BYTES);
  }

  DEVICE void copy(int factors, Share s, int slab) const {
    if (slab >= s.slabs) return;
    Place at = s.corner;
    int k = (s.first + slab) * A::DEPTH;
    Window rows = {at.step, at.model, at.row, extent.rows, k, extent.depth};
    Window columns = {at.step, at.model, at.column, extent.columns, k, extent.depth};
    if (factors & FACTOR_A) a.copy(stage(slab), rows, slab % T::STAGES);
    if (factors & FACTOR_B) b.copy(stage(slab) + A::BYTES, columns, slab % T::STAGES);
  }

  static DEVICE float* in_tile(int part, int row, int column) {
    return (float*)stage(0) + (part * OWN_ROWS + row) * PITCH + column;
  }

  template <class Values>
  static DEVICE void hand(int part, unsigned row, unsigned column, Values values) {
    float* to = in_tile(part, row % OWN_ROWS, column);
    if constexpr (T::SPLIT > 1) store_in_block(row / OWN_ROWS, to, values);
    else *(Values*)to = values;
  }

  // Hands each sum to the block that owns its row, and waits for this block's own.
  static DEVICE void deposit(const Sums& sums, int rank) {
    typename T::Warp warp;
    int lane = thread() % 32, part = rank * T::WARPS_DEEP + warp.part;
    if (T::SPLIT > 1) meet_in_cluster<false>();  // The others' slabs are free too.
#pragma unroll
    for (int i = 0; i < 2 * T::DOWN; i++)
#pragma unroll
      for (int j = 0; j < 2 * T::ACROSS; j++) {
        unsigned row = warp.row + 8 * i + lane / 4, column = warp.column + 8 * j + lane % 4 * 2;
        const float* pair = sums[i / 2][j / 2][j % 2] + i % 2 * 2;
        if (T::TURNED) hand(part, column, row, pair[0]), hand(part, column + 1, row, pair[1]);
        else hand(part, row, column, make_float2(pair[0], pair[1]));
      }
    if (T::SPLIT > 1) meet_in_cluster<true>();
    else __syncthreads();
  }

  DEVICE Place place(Place own, int pass) const {
    int down = pass * ROWS_AT_ONCE + thread() / LANES;
    own.row += down;
    own.column += thread() % LANES * 4;
    own.valid = extent.columns % T::COLUMNS ? extent.columns - own.column : 4;
    if (extent.columns % 4 == 0) own.valid = own.valid > 0 ? 4 : 0;
    if (down >= OWN_ROWS || extent.rows % T::ROWS && own.row >= extent.rows) own.valid = 0;
    return own;
  }

  // The nearest place that can be read. Without a branch, the passes share what loads they can.
  DEVICE Place inside(Place p) const {
    if (extent.rows % T::ROWS || OWN_ROWS < ROWS_AT_ONCE) p.row = min(p.row, extent.rows - 1);
    if (extent.columns % T::COLUMNS) p.column = min(p.column, (extent.columns - 1) & ~3);
    p.valid = extent.columns - p.column;
    return p;
  }

  DEVICE void read(Inputs (&inputs)[AHEAD], Place own) const {
    inputs[0] = f.read(inside(place(own, 0)));
#pragma unroll
    for (int i = 1; i < AHEAD; i++) f.reread(inputs[i] = inputs[0], inside(place(own, i)));
  }

  DEVICE void prefetch(int step, unsigned block) const {
    Place own = share(step, block).own();
    if (own.row >= extent.rows || thread() % 8) return;  // 8 quads make a line
#pragma unroll
    for (int pass = 0; pass < PASSES; pass++) f.prefetch(inside(place(own, pass)));
  }

  // A formula with row reductions is fused only if the tile spans whole rows.
  DEVICE Place compute(Quad (&results)[F::OUTPUTS], const Inputs& in, Place own, int pass) const {
    Place p = place(own, pass);
    int row = min(p.row - own.row, OWN_ROWS - 1), column = p.column - own.column;
    Quad z = load_quad(in_tile(0, row, column));
#pragma unroll
    for (int part = 1; part < PARTS; part++) {
      Quad q = load_quad(in_tile(part, row, column));
#pragma unroll
      for (int i = 0; i < 4; i++) z.v[i] += q.v[i];
    }
    Evaluation<F> evaluation;
#pragma unroll
    for (int k = 0; k < F::REDUCTIONS; k++)
      evaluation.template share<LANES>(k, evaluation.accumulate(k, F::neutral(k), in, z, p));
    evaluation.compute(results, in, z);
    return p;
  }
};

#endif
