// A formula of z = a b, on the tensor cores. z never leaves the chip.
//
// A block computes one tile of z. It walks along the sum in slabs, copying several ahead into
// shared memory while it multiplies one. With small batches there are few tiles, so the sum is
// split too: among the block's warps, and on Hopper among the SPLIT blocks of a cluster. The parts
// meet in shared memory, from where the formula takes them a quad at a time.

#if __CUDA_ARCH__ >= 800

template <class F, class Multiplier, class Copy, class T, bool A_K_CONTIGUOUS, bool B_K_CONTIGUOUS>
struct ProductJob {
  using A = Slab<typename Multiplier::Precision, T::ROWS, T::SLAB_BYTES, A_K_CONTIGUOUS>;
  using B = Slab<typename Multiplier::Precision, T::COLUMNS, T::SLAB_BYTES, B_K_CONTIGUOUS>;
  using Sums = typename T::Sums;

  // A block applies the formula to OWN_ROWS of the tile, in PASSES passes. LANES threads share a
  // row, and each has the formula's inputs for AHEAD passes on their way.
  static constexpr int OWN_ROWS = T::ROWS / T::SPLIT, PARTS = T::SPLIT * T::WARPS_DEEP;
  static constexpr int LANES = T::COLUMNS / 4, ROWS_AT_ONCE = THREADS / LANES;
  static constexpr int PASSES = (OWN_ROWS + ROWS_AT_ONCE - 1) / ROWS_AT_ONCE;
  static constexpr int AHEAD = PASSES < 4 ? PASSES : 4;
  static constexpr int PITCH = T::COLUMNS + 8;  // of z in shared memory
  // An update waits mostly for its weights and their state, so they are fetched during the
  // product if there are registers to spare.
  static constexpr bool READS_EARLY = sizeof(Sums) <= 32 * 4;

  static constexpr int BOTH = 3;  // of the factors: 1 stands for a, and 2 for b

  typename Copy::template Factor<A> a;
  typename Copy::template Factor<B> b;
  Extent extent;
  F f;

  template <class Gate>
  DEVICE void run(int step, unsigned block, Gate& gate) const {
    unsigned down = parts(extent.rows, T::ROWS), across = parts(extent.columns, T::COLUMNS);
    unsigned rank = block % T::SPLIT, tile = block / T::SPLIT, strip = tile / across;
    Place corner = {step, int(strip / down), int(strip % down * T::ROWS),
                    int(tile % across * T::COLUMNS)};
    int all = parts(extent.depth, A::DEPTH), first = all * rank / T::SPLIT;
    int slabs = all * (rank + 1) / T::SPLIT - first;
    Place own = corner;
    own.row += rank * OWN_ROWS;
    bool finishes = thread() / 32 * 32 < OWN_ROWS * LANES;

    a.prepare();
    b.prepare();
    Copy::start(T::STAGES);
    int early = gate.settled_factors();
    if (early) {
      Copy::before_first();
#pragma unroll 1
      for (int slab = 0; slab < min(T::STAGES, slabs); slab++) copy(early, corner, first, slab);
    }
    gate.pass();
    Copy::before_first();
#pragma unroll 1
    for (int slab = 0; slab < T::STAGES; slab++) {
      if (slab < slabs) copy(BOTH & ~early, corner, first, slab);
      Copy::end_slab();  // even of none, so that the count of slabs under way holds
    }
    typename F::Inputs inputs[AHEAD];
    if (READS_EARLY && finishes) read(inputs, own);

    Sums sums = {};
#pragma unroll 1
    for (int slab = 0; slab < slabs; slab++) {
      constexpr int LAG = Multiplier::LAG;
      Copy::template wait<T::STAGES - 1 - LAG, Multiplier>(slab % T::STAGES, slab / T::STAGES);
      Multiplier::template multiply<T, A, B>(sums, stage(slab), stage(slab) + A::BYTES);
      if (slab < LAG) continue;
      if (int next = slab - LAG + T::STAGES; next < slabs) {
        __syncthreads();  // Everyone is done with the slab whose stage it takes.
        copy(BOTH, corner, first, next);
      }
      Copy::end_slab();
    }
    Multiplier::template finish<T>(sums);
    __syncthreads();  // The sums take the slabs' place.
    Copy::stop(T::STAGES);
    deposit(sums, rank);
    if (!finishes) return;

    if (!READS_EARLY) read(inputs, own);
#pragma unroll 1
    for (int pass = 0; pass < PASSES; pass += AHEAD)
#pragma unroll
      for (int i = 0; i < AHEAD; i++) {
        finish(inputs[i], own, pass + i);
        if (pass + AHEAD < PASSES) f.reread(inputs[i], inside(place(own, pass + AHEAD + i)));
      }
  }

  static DEVICE char* stage(int slab) {
    return shared_bytes + BARRIER_BYTES + slab % T::STAGES * (A::BYTES + B::BYTES);
  }

  DEVICE void copy(int factors, Place corner, int first, int slab) const {
    int k = (first + slab) * A::DEPTH;
    Window rows = {corner.step, corner.model, corner.row, extent.rows, k, extent.depth};
    Window columns = {corner.step, corner.model, corner.column, extent.columns, k, extent.depth};
    if (factors & 1) a.copy(stage(slab), rows, slab % T::STAGES);
    if (factors & 2) b.copy(stage(slab) + A::BYTES, columns, slab % T::STAGES);
  }

  static DEVICE float* in_tile(int part, int row, int column) {
    return (float*)stage(0) + (part * OWN_ROWS + row) * PITCH + column;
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
        float* to = in_tile(part, row % OWN_ROWS, column);
        if (T::SPLIT > 1) store_in_block(row / OWN_ROWS, to, pair[0], pair[1]);
        else *(float2*)to = make_float2(pair[0], pair[1]);
      }
    if (T::SPLIT > 1) meet_in_cluster<true>();
    else __syncthreads();
  }

  DEVICE Place place(Place own, int pass) const {
    int down = pass * ROWS_AT_ONCE + thread() / LANES;
    own.row += down;
    own.column += thread() % LANES * 4;
    own.valid = down < OWN_ROWS && own.row < extent.rows ? extent.columns - own.column : 0;
    return own;
  }

  // The nearest place that can be read. Without a branch, the passes share what loads they can.
  DEVICE Place inside(Place p) const {
    int column = min(p.column, (extent.columns - 1) & ~3);
    return {p.step, p.model, min(p.row, extent.rows - 1), column, extent.columns - column};
  }

  DEVICE void read(typename F::Inputs (&inputs)[AHEAD], Place own) const {
    inputs[0] = f.read(inside(place(own, 0)));
#pragma unroll
    for (int i = 1; i < AHEAD; i++) f.reread(inputs[i] = inputs[0], inside(place(own, i)));
  }

  // A formula with row reductions is fused only if the tile spans whole rows.
  DEVICE void finish(const typename F::Inputs& inputs, Place own, int pass) const {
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
      evaluation.template share<LANES>(k, evaluation.accumulate(k, F::neutral(k), inputs, z, p));
    if (p.valid > 0) evaluation.finish(f, inputs, z, p);
  }
};

#endif
