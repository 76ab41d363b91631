// A formula of z = a b, on the tensor cores. z never leaves the chip.
//
// A block computes one tile of z. It walks along the sum in slabs, copying several ahead into
// shared memory while it multiplies one. Its 8 warps split the tile's rows, its columns and the
// sum: with small batches there are few tiles, and splitting the sum keeps all warps busy. The
// warps' parts meet in shared memory, from where the formula takes them a quad at a time.

#if __CUDA_ARCH__ >= 800

// See tiles.py.
template <int ROWS_, int COLUMNS_, int WARPS_DOWN_, int WARPS_ACROSS_, int SLAB_BYTES_, int STAGES_>
struct Tile {
  static constexpr int ROWS = ROWS_, COLUMNS = COLUMNS_, SLAB_BYTES = SLAB_BYTES_, STAGES = STAGES_;
  static constexpr int WARPS_DOWN = WARPS_DOWN_, WARPS_ACROSS = WARPS_ACROSS_;
  static constexpr int WARPS_DEEP = THREADS / 32 / (WARPS_DOWN * WARPS_ACROSS);
  static constexpr int DOWN = ROWS / WARPS_DOWN / 16, ACROSS = COLUMNS / WARPS_ACROSS / 16;
  static constexpr int PITCH = COLUMNS + 8;  // of z in shared memory
};

constexpr int BARRIER_BYTES = 1024;  // so many, because swizzled slabs need that alignment

template <class F, class P, class Copy, class T, bool A_K_CONTIGUOUS, bool B_K_CONTIGUOUS>
struct ProductJob {
  using A = Slab<P, T::ROWS, T::SLAB_BYTES, A_K_CONTIGUOUS>;
  using B = Slab<P, T::COLUMNS, T::SLAB_BYTES, B_K_CONTIGUOUS>;
  using Sums = float[T::DOWN][T::ACROSS][2][4];

  // In the formula's part, LANES threads share a row, and the tile takes PASSES passes.
  static constexpr int LANES = T::COLUMNS / 4, ROWS_AT_ONCE = THREADS / LANES;
  static constexpr int PASSES = (T::ROWS + ROWS_AT_ONCE - 1) / ROWS_AT_ONCE;
  static constexpr int GROUP = PASSES < 4 ? PASSES : 4;

  typename Copy::template Factor<A> a;
  typename Copy::template Factor<B> b;
  Extent extent;
  F f;

  struct Warp {
    int row, column, part;  // its corner in the tile, and its part of the sum
  };

  DEVICE void run(int block) const {
    int down = parts(extent.rows, T::ROWS), across = parts(extent.columns, T::COLUMNS);
    int strip = block / across;
    Place corner = {strip / down, strip % down * T::ROWS, block % across * T::COLUMNS};
    int index = threadIdx.x / 32;
    Warp warp = {index % T::WARPS_DOWN * T::DOWN * 16,
                 index / T::WARPS_DOWN % T::WARPS_ACROSS * T::ACROSS * 16,
                 index / T::WARPS_DOWN / T::WARPS_ACROSS};

    int slabs = parts(extent.depth, A::DEPTH);
    Copy::start(T::STAGES);
#pragma unroll 1
    for (int slab = 0; slab < T::STAGES - 1; slab++) copy(corner, slab, slabs);

    // An update waits mostly for its weights and their state, so fetch them during the product,
    // if there are registers to spare.
    typename F::Inputs inputs[GROUP];
    if (GROUP == PASSES) read(inputs, corner, 0);

    Sums sums = {};
#pragma unroll 1
    for (int slab = 0; slab < slabs; slab++) {
      Copy::template before_barrier<T::STAGES>();
      __syncthreads();  // Everyone is done with the last slab, so its stage is free.
      copy(corner, slab + T::STAGES - 1, slabs);
      Copy::after_barrier(slab % T::STAGES, slab / T::STAGES);
      multiply(sums, warp, slab);
    }
    __syncthreads();  // The sums take the slabs' place.
    deposit(sums, warp);
    __syncthreads();

#pragma unroll 1
    for (int pass = 0; pass < PASSES; pass += GROUP) {
      if (GROUP != PASSES) read(inputs, corner, pass);
#pragma unroll
      for (int i = 0; i < GROUP; i++) finish(inputs[i], corner, pass + i);
    }
  }

  static DEVICE char* stage(int slab) {
    return shared_bytes + BARRIER_BYTES + slab % T::STAGES * (A::BYTES + B::BYTES);
  }

  DEVICE void copy(Place corner, int slab, int slabs) const {
    if (slab < slabs) {
      Window rows = {corner.model, corner.row, extent.rows, slab * A::DEPTH, extent.depth};
      Window columns = {corner.model, corner.column, extent.columns, rows.k, extent.depth};
      a.copy(stage(slab), rows, slab % T::STAGES);
      b.copy(stage(slab) + A::BYTES, columns, slab % T::STAGES);
    }
    Copy::end_slab();  // even of none, so that the count of slabs under way holds
  }

  DEVICE void multiply(Sums& sums, Warp warp, int slab) const {
    constexpr int STEP = 32 / A::SIZE;
#pragma unroll
    for (int first = 0; first < A::DEPTH; first += STEP * T::WARPS_DEEP) {
      int k = first + warp.part * STEP;
      typename P::Fragment columns[T::ACROSS];
#pragma unroll
      for (int j = 0; j < T::ACROSS; j++)
        columns[j] = B::fragment(stage(slab) + A::BYTES, warp.column + 16 * j, k);
#pragma unroll
      for (int i = 0; i < T::DOWN; i++) {
        typename P::Fragment rows = A::fragment(stage(slab), warp.row + 16 * i, k);
#pragma unroll
        for (int j = 0; j < T::ACROSS; j++) P::multiply(sums[i][j], rows, columns[j]);
      }
    }
  }

  static DEVICE float* in_tile(int part, int row, int column) {
    return (float*)stage(0) + (part * T::ROWS + row) * T::PITCH + column;
  }

  // Of each 16 x 8, lane 4 g + t holds the columns 2 t and 2 t + 1 of the rows g and g + 8.
  static DEVICE void deposit(const Sums& sums, Warp warp) {
    int lane = threadIdx.x % 32;
    float* own = in_tile(warp.part, warp.row + lane / 4, warp.column + lane % 4 * 2);
#pragma unroll
    for (int i = 0; i < 2 * T::DOWN; i++)
#pragma unroll
      for (int j = 0; j < 2 * T::ACROSS; j++) {
        const float* pair = sums[i / 2][j / 2][j % 2] + i % 2 * 2;
        *(float2*)(own + 8 * i * T::PITCH + 8 * j) = make_float2(pair[0], pair[1]);
      }
  }

  DEVICE Place place(Place corner, int pass) const {
    int down = pass * ROWS_AT_ONCE + threadIdx.x / LANES;
    int row = corner.row + down, column = corner.column + threadIdx.x % LANES * 4;
    bool inside = down < T::ROWS && row < extent.rows;
    return {corner.model, row, column, inside ? extent.columns - column : 0};
  }

  DEVICE void read(typename F::Inputs (&inputs)[GROUP], Place corner, int pass) const {
#pragma unroll
    for (int i = 0; i < GROUP; i++) {
      Place p = place(corner, pass + i);
      if (p.valid > 0) inputs[i] = f.read(p);
    }
  }

  // A formula with row reductions is fused only if the tile spans whole rows.
  DEVICE void finish(const typename F::Inputs& inputs, Place corner, int pass) const {
    Place p = place(corner, pass);
    Quad z = same(0);
    if (p.valid > 0) {
#pragma unroll
      for (int part = 0; part < T::WARPS_DEEP; part++) {
        Quad q = load_quad(in_tile(part, p.row - corner.row, p.column - corner.column));
#pragma unroll
        for (int i = 0; i < 4; i++) z.v[i] += q.v[i];
      }
    }
    Evaluation<F> evaluation;
#pragma unroll
    for (int k = 0; k < F::REDUCTIONS; k++)
      evaluation.template share<LANES>(k, evaluation.accumulate(k, F::neutral(k), inputs, z, p));
    if (p.valid > 0) evaluation.finish(f, inputs, z, p);
  }
};

#endif
