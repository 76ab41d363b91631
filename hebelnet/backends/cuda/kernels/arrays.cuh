// The arguments and results of an epilogue. A thread handles a vector: four neighbouring columns.
// arguments.py packs these structs, so their fields must stay in step with it.

struct Vec4 {
  float v[4];
};

// Where a vector is. `valid` of its columns are inside the array; that may be more than 4.
struct Place {
  int step, model, row, column, valid;
};

// Sizes come in two forms with one layout. A training step is compiled for its own sizes, since
// small jobs would otherwise spend most of their time on index arithmetic.
struct Extent {
  int models, rows, columns;
  int K;  // the length of the sum, in a product or a sum of rows
};

template <int MODELS, int ROWS, int COLUMNS, int K_>
struct KnownExtent {
  static constexpr int models = MODELS, rows = ROWS, columns = COLUMNS, K = K_;
  Extent unused;
};

// In elements, and 0 along an axis that broadcasts. A batch lies `step` further on at each step.
struct Strides {
  long long model : 36, step : 28;
  int row, column;
};

template <long long STEP, long long MODEL, int ROW, int COLUMN>
struct KnownStrides {
  static constexpr long long step = STEP, model = MODEL;
  static constexpr int row = ROW, column = COLUMN;
  Strides unused;
};

enum Access {
  PER_MODEL,  // one number for all rows and columns
  PER_ROW,    // one number for all columns
  ALIGNED,    // a vector is one load or store
  STREAMING,    // the same, for floats that should be the first to leave the cache
  STRIDED,
};

DEVICE float widen(float x) { return x; }
DEVICE float widen(bf16 x) { return __uint_as_float((unsigned)x.bits << 16); }
DEVICE void put(float* to, float x) { *to = x; }
DEVICE void put(bf16* to, float x) { to->bits = (unsigned short)round_pair(x, 0.0f); }

DEVICE Vec4 same(float x) { return {{x, x, x, x}}; }

DEVICE Vec4 load_vec4(const float* from) {
  float4 q = *(const float4*)from;
  return {{q.x, q.y, q.z, q.w}};
}

DEVICE Vec4 load_vec4(const bf16* from) {
  uint2 q = *(const uint2*)from;
  return {{__uint_as_float(q.x << 16), __uint_as_float(q.x & 0xffff0000u),
           __uint_as_float(q.y << 16), __uint_as_float(q.y & 0xffff0000u)}};
}

DEVICE void store_vec4(float* to, Vec4 q) {
  *(float4*)to = make_float4(q.v[0], q.v[1], q.v[2], q.v[3]);
}

DEVICE void store_vec4(bf16* to, Vec4 q) {
  *(uint2*)to = make_uint2(round_pair(q.v[0], q.v[1]), round_pair(q.v[2], q.v[3]));
}

DEVICE Vec4 load_streaming(const float* from) {
  float4 q = __ldcs((const float4*)from);
  return {{q.x, q.y, q.z, q.w}};
}

DEVICE void store_streaming(float* to, Vec4 q) {
  __stcs((float4*)to, make_float4(q.v[0], q.v[1], q.v[2], q.v[3]));
}

template <class T, Access ACCESS, class S>
struct Array {
  static constexpr bool VECTORIZED = ACCESS == ALIGNED || ACCESS == STREAMING;
  T* data;
  S strides;

  DEVICE long long offset(Place p) const {
    long long at = p.step * strides.step + p.model * strides.model;
    if (ACCESS != PER_MODEL) at += (long long)p.row * strides.row;
    if (VECTORIZED) at += p.column;
    if (ACCESS == STRIDED) at += (long long)p.column * strides.column;
    return at;
  }

  DEVICE T first(Place p) const { return data[offset(p)]; }

  DEVICE Vec4 read(Place p) const {
    const T* from = data + offset(p);
    if constexpr (ACCESS == STREAMING) return load_streaming(from);
    if (VECTORIZED) return load_vec4(from);  // past `valid`, it reads the row's padding
    Vec4 q = same(widen(*from));
    if (ACCESS == STRIDED) {
#pragma unroll
      for (int i = 1; i < 4; i++)
        if (i < p.valid) q.v[i] = widen(from[(long long)i * strides.column]);
    }
    return q;
  }

  // Starts bringing a vector's line from memory into the cache, unless it is likely to be there.
  DEVICE void prefetch(Place p) const {
    if (ACCESS == STREAMING) prefetch_line(data + offset(p));
  }

  template <class U>
  DEVICE void write_to(U* base, Place p, Vec4 q) const {
    U* to = base + offset(p);
    if (ACCESS == PER_MODEL || ACCESS == PER_ROW) {
      if (p.column == 0) put(to, q.v[0]);
    } else if (VECTORIZED && p.valid >= 4) {
      if constexpr (ACCESS == STREAMING && sizeof(U) == 4) store_streaming(to, q);
      else store_vec4(to, q);
    } else {
#pragma unroll
      for (int i = 0; i < 4; i++)
        if (i < p.valid) put(to + (long long)i * (VECTORIZED ? 1 : strides.column), q.v[i]);
    }
  }

  // If `held`, the job keeps the values in registers, and memory need not have them yet.
  DEVICE void write(Place p, Vec4 q, bool held = false) const {
    if (!held) write_to(data, p, q);
  }
};

// A float array with a bf16 copy of the same layout, for products to read.
template <class Wide>
struct WithBf16Copy {
  Wide wide;
  bf16* bf16_copy;

  DEVICE void write(Place p, Vec4 q, bool held) const {
    wide.write(p, q, held);
    wide.write_to(bf16_copy, p, q);
  }
};

struct alignas(8) Number {
  float value;

  DEVICE Vec4 read(Place) const { return same(value); }
};

struct alignas(8) ColumnIndex {
  DEVICE Vec4 read(Place p) const {
    return {{p.column + 0.0f, p.column + 1.0f, p.column + 2.0f, p.column + 3.0f}};
  }
};

// The rows of `source` that `index` names.
template <class Source, class Index>
struct Gathered {
  Source source;
  Index index;

  DEVICE Vec4 read(Place p) const {
    p.row = (int)index.first(p);
    return source.read(p);
  }

  DEVICE void write(Place p, Vec4 q, bool held) const {
    p.row = (int)index.first(p);
    source.write(p, q, held);
  }
};
