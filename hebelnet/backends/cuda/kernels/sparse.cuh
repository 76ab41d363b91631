// Jobs on sparse rows; see backends/sparse.py. Only counts use atomics, so runs repeat exactly.

template <class Spans, class Columns, class Values>
struct SparseRows {
  Spans spans;
  Columns columns;
  Values values;
};

// One model's part of such rows, at one step. Spans and columns may be stored as floats.
template <class S>
struct Entries {
  const S& x;
  int step, model;

  template <class A>
  DEVICE auto& at(const A& a, int row, int column = 0) const {
    return a.data[a.offset({step, model, row, column, 1})];
  }
  DEVICE int start(int row) const { return (int)at(x.spans, row, 0); }
  DEVICE int stop(int row) const { return (int)at(x.spans, row, 1); }
  DEVICE int column(int i) const { return (int)at(x.columns, i); }
  DEVICE float value(int i) const { return at(x.values, i); }
  DEVICE void set_span(int row, int start, int stop) const {
    at(x.spans, row, 0) = start, at(x.spans, row, 1) = stop;
  }
  DEVICE void set(int i, int column, float value) const {
    at(x.columns, i) = column, at(x.values, i) = value;
  }
};

// The first i in [low, high) for which `holds`, which then holds for all later ones; else `high`.
template <class Test>
DEVICE int first_where(int low, int high, Test holds) {
  while (low < high) {
    int middle = low + (high - low) / 2;
    if (holds(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}

// Each of the N counts becomes its total over the block. The totals stay in shared memory.
template <int N>
DEVICE int* add_counts(int (&counts)[N]) {
  int* totals = (int*)(shared_bytes + BARRIER_BYTES);
  if (thread() < N) totals[thread()] = 0;
  __syncthreads();
#pragma unroll
  for (int i = 0; i < N; i++) {
    for (int distance = 16; distance; distance /= 2)
      counts[i] += __shfl_xor_sync(0xffffffffu, counts[i], distance);
    if (thread() % 32 == 0) atomicAdd(totals + i, counts[i]);
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < N; i++) counts[i] = totals[i];
  return totals;
}

// The formula of z = a @ b. A warp takes LANES vectors of a row, and its other lanes share the sum.
template <class F, class E, class A, class B, int LANES, bool SKIPS_EMPTY>
struct SparseProductJob {
  E extent;
  A a;
  B b;
  F f;

  template <class Gate>
  DEVICE void run(int step, unsigned block, Gate& gate) const {
    unsigned across = parts(extent.columns, 4 * LANES), blocks = parts(across * extent.rows, WARPS);
    unsigned warp = block % blocks * WARPS + thread() / 32, lane = thread() % 32;
    int column = (warp % across * LANES + lane % LANES) * 4;
    Place p = {step, int(block / blocks), int(warp / across), column, extent.columns - column};
    gate.pass();
    if (p.row >= extent.rows) return;
    Entries<A> x = {a, step, p.model};
    int start = x.start(p.row), stop = x.stop(p.row);
    if (SKIPS_EMPTY && start == stop) return;
    bool finishes = lane < LANES && p.valid > 0;
    typename F::Inputs inputs;
    if (finishes) inputs = f.read(p);

    Vec4 sum = same(0);
    if (p.valid > 0) {
#pragma unroll 4
      for (int i = start + lane / LANES; i < stop; i += 32 / LANES) {
        Vec4 row = b.read({step, p.model, x.column(i), column, p.valid});
        float value = x.value(i);
#pragma unroll
        for (int j = 0; j < 4; j++) sum.v[j] += value * row.v[j];
      }
    }
    add_across_lanes(sum, LANES);
    if (finishes) Evaluation<F>().finish(f, inputs, sum, p);
  }
};

// Ops.pack. A warp copies a row, to where the rows before it end.
template <class E, class From, class Present, class To>
struct PackJob {
  E extent;
  From from;
  Present present;
  To to;

  template <class Gate>
  DEVICE void run(int step, unsigned block, Gate& gate) const {
    int blocks = parts(extent.rows, WARPS), model = block / blocks, top = block % blocks * WARPS;
    Entries<From> x = {from, step, model};
    Entries<To> y = {to, step, model};
    auto length = [&](int row) { return x.at(present, row) > 0 ? x.stop(row) - x.start(row) : 0; };
    gate.pass();
    int before[1] = {}, row = top + thread() / 32;
    for (int other = thread(); other < top; other += THREADS) before[0] += length(other);
    add_counts(before);
    if (row >= extent.rows) return;
    for (int other = top; other < row; other++) before[0] += length(other);
    int start = x.start(row), count = length(row);
    for (int i = thread() % 32; i < count; i += 32)
      y.set(before[0] + i, x.column(start + i), x.value(start + i));
    if (thread() % 32 == 0) y.set_span(row, before[0], before[0] + count);
  }
};

typedef unsigned long long Key;  // an entry's column, and then its place

// A bitonic sort by the whole block, in the form whose comparisons all go one way. So any count
// will do: what lies beyond it would never move.
DEVICE void sort_keys(Key* keys, int count) {
  for (int size = 2; size / 2 < count; size *= 2) {
    for (int distance = size / 2; distance; distance /= 2) {
      __syncthreads();
      for (int i = thread(); i < count; i += THREADS) {
        int j = i ^ (distance == size / 2 ? size - 1 : distance);
        if (j <= i || j >= count) continue;
        Key a = keys[i], b = keys[j];
        if (a > b) keys[i] = b, keys[j] = a;
      }
    }
  }
  __syncthreads();
}

// Ops.transpose. Each of a model's `extent.K` blocks owns the columns that hash to it. It looks
// through all the entries for those, and sorts them. A column becomes the row of its first entry.
template <class E, class From, class Index, class To, class Keys, int SHARED_KEYS>
struct TransposeJob {
  E extent;  // of `from`, with the room for entries as its columns
  From from;
  Index index;
  To to;
  Keys spare;

  template <class Gate>
  DEVICE void run(int step, unsigned block, Gate& gate) const {
    int model = block / extent.K, me = block % extent.K;
    Entries<From> x = {from, step, model};
    Entries<To> y = {to, step, model};
    auto owner = [&](int i) {
      int hashed = __umulhi(x.column(i) * 2654435761u, extent.K);
      return x.value(i) != 0 ? hashed : extent.K;
    };
    gate.pass();
    int entries = x.stop(extent.rows - 1), counts[4] = {};
#pragma unroll 8
    for (int i = thread(); i < entries; i += THREADS) {
      int its = owner(i);
      counts[0] += its < me, counts[1] += its == me, counts[2] += its < extent.K;
    }
    int *shared = add_counts(counts), first = counts[0], own = counts[1];
    Key* keys = own <= SHARED_KEYS ? (Key*)(shared + 4) : (Key*)&y.at(spare, first);
    __syncthreads();  // All have read the last count, 0, which now numbers the keys.
#pragma unroll 8
    for (int i = thread(); i < entries; i += THREADS)
      if (owner(i) == me) keys[atomicAdd(shared + 3, 1)] = (Key)x.column(i) << 32 | i;
    sort_keys(keys, own);

    for (int k = thread(); k < own; k += THREADS) {
      int column = keys[k] >> 32, i = (int)keys[k];
      bool leads = k == 0 || int(keys[k - 1] >> 32) != column;
      int end = leads ? first_where(k, own, [&](int j) { return int(keys[j] >> 32) > column; }) : k;
      y.set(first + k, first_where(0, extent.rows, [&](int r) { return x.stop(r) > i; }), x.value(i));
      y.set_span(first + k, first + k, first + end);
      y.at(index, first + k) = leads ? column : -1;
    }
    for (int i = counts[2] + me * THREADS + thread(); i < extent.columns; i += extent.K * THREADS)
      y.set_span(i, 0, 0), y.at(index, i) = -1;
  }
};
