// A formula of z = a b, on the tensor cores. z never leaves the chip.
//
// A block computes one tile of z. It walks along the sum in slabs, copying several ahead into
// shared memory while it multiplies one. Its 8 warps split the tile's rows, its columns and the
// sum: with small batches there are few tiles, and splitting the sum keeps all warps busy. The
// warps' parts meet in shared memory, from where the formula takes them a quad at a time.

#if __CUDA_ARCH__ >= 800

// The three precisions. One mma instruction goes 32 bytes along the sum in each. A fragment is 16
// rows (of a) or columns (of b) by those 32 bytes; c[0] and c[1] are the halves of a 16 x 16 of z.
struct Bf16 {
  using Element = bf16;
  struct Fragment {
    unsigned r[4];
  };
  static DEVICE Fragment prepare(const unsigned (&r)[4]) { return {{r[0], r[1], r[2], r[3]}}; }
  static DEVICE void multiply(float (&c)[2][4], const Fragment& a, const Fragment& b) {
    mma_bf16(c[0], a.r, b.r[0], b.r[2]);
    mma_bf16(c[1], a.r, b.r[1], b.r[3]);
  }
};

struct Tf32 {
  using Element = float;
  struct Fragment {
    unsigned r[4];
  };
  static DEVICE Fragment prepare(const unsigned (&r)[4]) {
    Fragment rounded;
#pragma unroll
    for (int i = 0; i < 4; i++) rounded.r[i] = round_to_tf32(__uint_as_float(r[i]));
    return rounded;
  }
  static DEVICE void multiply(float (&c)[2][4], const Fragment& a, const Fragment& b) {
    mma_tf32(c[0], a.r, b.r[0], b.r[2]);
    mma_tf32(c[1], a.r, b.r[1], b.r[3]);
  }
};

// Each float is the sum of two tf32 numbers, and three products give float32's accuracy. They are
// added to c outside the tensor cores, whose sums round towards zero (Ootomo and Yokota 2022).
struct Fp32 {
  using Element = float;
  struct Fragment {
    Tf32::Fragment high, low;
  };
  static DEVICE Fragment prepare(const unsigned (&r)[4]) {
    Fragment split = {Tf32::prepare(r)};
#pragma unroll
    for (int i = 0; i < 4; i++)
      split.low.r[i] = round_to_tf32(__uint_as_float(r[i]) - __uint_as_float(split.high.r[i]));
    return split;
  }
  static DEVICE void multiply(float (&c)[2][4], const Fragment& a, const Fragment& b) {
    float part[2][4] = {};
    Tf32::multiply(part, a.low, b.high);
    Tf32::multiply(part, a.high, b.low);
    Tf32::multiply(part, a.high, b.high);
#pragma unroll
    for (int i = 0; i < 8; i++) c[i / 4][i % 4] += part[i / 4][i % 4];
  }
};

// One factor. Its "outer" axis is the one that z has too; the other is the sum's, k. One of them
// is contiguous, and the other's `pitch` is a multiple of 16 bytes. A slab in shared memory keeps
// that layout, with rows padded so that a fragment's reads fall in different banks.
template <class P, int OUTER, int SLAB_BYTES, bool K_CONTIGUOUS>
struct Factor {
  using T = typename P::Element;
  static constexpr int SIZE = sizeof(T), CHUNK = 16 / SIZE, DEPTH = SLAB_BYTES / SIZE;
  static constexpr int LINES = K_CONTIGUOUS ? OUTER : DEPTH, WIDTH = K_CONTIGUOUS ? DEPTH : OUTER;
  static constexpr int PITCH = WIDTH + (K_CONTIGUOUS ? CHUNK : 8), BYTES = LINES * PITCH * SIZE;

  const T* data;
  long long model_stride, pitch;

  // Starts to copy the slab whose corner is (outer, k). What lies outside the matrix becomes zeros.
  DEVICE void copy(char* slab, int model, int outer, int outers, int k, int depth) const {
    constexpr int ACROSS = WIDTH / CHUNK, AT_ONCE = THREADS / ACROSS;
    static_assert(LINES % AT_ONCE == 0, "every thread copies the same number of chunks");
    int own_line = threadIdx.x / ACROSS, own_start = threadIdx.x % ACROSS * CHUNK;
    int line = own_line + (K_CONTIGUOUS ? outer : k), lines = K_CONTIGUOUS ? outers : depth;
    int start = own_start + (K_CONTIGUOUS ? k : outer), width = K_CONTIGUOUS ? depth : outers;
    int bytes = max(0, min(CHUNK, width - start)) * SIZE;
    const T* from = data + model * model_stride + line * pitch + start;
    T* to = (T*)slab + own_line * PITCH + own_start;
#pragma unroll
    for (int i = 0; i < LINES; i += AT_ONCE) {
      bool inside = line + i < lines && bytes > 0;
      copy_async(to + i * PITCH, inside ? from + i * pitch : data, inside ? bytes : 0);
    }
  }

  // Register i holds the half i % 2 of the outer axis and the half i / 2 of the 32 bytes.
  static DEVICE typename P::Fragment fragment(const char* slab, int outer, int k) {
    const T* values = (const T*)slab;
    int lane = threadIdx.x % 32;
    unsigned r[4];
    if (K_CONTIGUOUS) {
      load_matrices(r, values + (outer + lane % 16) * PITCH + k + lane / 16 * CHUNK);
    } else if (SIZE == 2) {
      int line = k + lane / 16 * 8 + lane % 8;
      load_matrices_transposed(r, values + line * PITCH + outer + lane / 8 % 2 * 8);
    } else {
      const unsigned* own = (const unsigned*)values + (k + lane % 4) * PITCH + outer + lane / 4;
#pragma unroll
      for (int i = 0; i < 4; i++) r[i] = own[i / 2 * 4 * PITCH + i % 2 * 8];
    }
    return P::prepare(r);
  }
};

// See tiles.py.
template <int ROWS_, int COLUMNS_, int WARPS_DOWN_, int WARPS_ACROSS_, int SLAB_BYTES_, int STAGES_>
struct Tile {
  static constexpr int ROWS = ROWS_, COLUMNS = COLUMNS_, SLAB_BYTES = SLAB_BYTES_, STAGES = STAGES_;
  static constexpr int WARPS_DOWN = WARPS_DOWN_, WARPS_ACROSS = WARPS_ACROSS_;
  static constexpr int WARPS_DEEP = THREADS / 32 / (WARPS_DOWN * WARPS_ACROSS);
  static constexpr int DOWN = ROWS / WARPS_DOWN / 16, ACROSS = COLUMNS / WARPS_ACROSS / 16;
  static constexpr int PITCH = COLUMNS + 8;  // of z in shared memory
};

template <class F, class P, class T, bool A_K_CONTIGUOUS, bool B_K_CONTIGUOUS>
struct ProductJob {
  using A = Factor<P, T::ROWS, T::SLAB_BYTES, A_K_CONTIGUOUS>;
  using B = Factor<P, T::COLUMNS, T::SLAB_BYTES, B_K_CONTIGUOUS>;
  using Sums = float[T::DOWN][T::ACROSS][2][4];

  // In the formula's part, LANES threads share a row, and the tile takes PASSES passes.
  static constexpr int LANES = T::COLUMNS / 4, ROWS_AT_ONCE = THREADS / LANES;
  static constexpr int PASSES = (T::ROWS + ROWS_AT_ONCE - 1) / ROWS_AT_ONCE;
  static constexpr int GROUP = PASSES <= 4 ? PASSES : 2;

  Extent extent;
  A a;
  B b;
  F f;

  struct Warp {
    int row, column, part;  // its corner in the tile, and its part of the sum
  };

  DEVICE void run(int block) const {
    // Blocks that run at the same time share columns, so that each weight leaves memory once.
    int down = parts(extent.rows, T::ROWS), across = parts(extent.columns, T::COLUMNS);
    Place corner = {block / down / across, block % down * T::ROWS, block / down % across * T::COLUMNS};
    int index = threadIdx.x / 32;
    Warp warp = {index % T::WARPS_DOWN * T::DOWN * 16,
                 index / T::WARPS_DOWN % T::WARPS_ACROSS * T::ACROSS * 16,
                 index / T::WARPS_DOWN / T::WARPS_ACROSS};

    int slabs = parts(extent.depth, A::DEPTH);
#pragma unroll 1
    for (int slab = 0; slab < T::STAGES - 1; slab++) copy(corner, slab, slabs);

    // An update waits mostly for its weights and their state, so fetch them during the product.
    typename F::Inputs inputs[GROUP];
    if (GROUP == PASSES) read(inputs, corner, 0);

    Sums sums = {};
#pragma unroll 1
    for (int slab = 0; slab < slabs; slab++) {
      wait_for_copy_groups<T::STAGES - 2>();
      __syncthreads();  // This slab has arrived, and the stage of the last one is free.
      copy(corner, slab + T::STAGES - 1, slabs);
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
    return shared_bytes + slab % T::STAGES * (A::BYTES + B::BYTES);
  }

  DEVICE void copy(Place corner, int slab, int slabs) const {
    if (slab < slabs) {
      int k = slab * A::DEPTH;
      a.copy(stage(slab), corner.model, corner.row, extent.rows, k, extent.depth);
      b.copy(stage(slab) + A::BYTES, corner.model, corner.column, extent.columns, k, extent.depth);
    }
    end_copy_group();  // even an empty one, so that the count of pending groups holds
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
    return (float*)shared_bytes + (part * T::ROWS + row) * T::PITCH + column;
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
