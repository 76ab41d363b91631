// The arguments and results of a formula. A thread handles four neighbouring columns at a time.
// arguments.py packs these structs, so their fields must stay in step with it.

struct Quad {
  float v[4];
};

// Where a quad is. `valid` of its columns are inside the array; that may be more than 4.
struct Place {
  int step, model, row, column, valid;
};

// Sizes come in two forms with one layout. A training step is compiled for its own sizes, since
// small jobs would otherwise spend most of their time on index arithmetic.
struct Extent {
  int models, rows, columns;
  int depth;  // the length of the sum, in a product or a sum of rows
};

template <int MODELS, int ROWS, int COLUMNS, int DEPTH>
struct KnownExtent {
  static constexpr int models = MODELS, rows = ROWS, columns = COLUMNS, depth = DEPTH;
  Extent unused;
};

// In elements, and 0 along an axis that broadcasts. A batch lies `step` further on at each step.
struct Strides {
  static constexpr long long step = 0;
  long long model;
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
  ALIGNED,    // a quad is one load or store
  PASSING,    // the same, for floats that should be the first to leave the cache
  STRIDED,
};

DEVICE float widen(float x) { return x; }
DEVICE float widen(bf16 x) { return __uint_as_float((unsigned)x.bits << 16); }
DEVICE void put(float* to, float x) { *to = x; }
DEVICE void put(bf16* to, float x) { to->bits = (unsigned short)round_pair(x, 0.0f); }

DEVICE Quad same(float x) { return {{x, x, x, x}}; }

DEVICE Quad load_quad(const float* from) {
  float4 q = *(const float4*)from;
  return {{q.x, q.y, q.z, q.w}};
}

DEVICE Quad load_quad(const bf16* from) {
  uint2 q = *(const uint2*)from;
  return {{__uint_as_float(q.x << 16), __uint_as_float(q.x & 0xffff0000u),
           __uint_as_float(q.y << 16), __uint_as_float(q.y & 0xffff0000u)}};
}

DEVICE void store_quad(float* to, Quad q) {
  *(float4*)to = make_float4(q.v[0], q.v[1], q.v[2], q.v[3]);
}

DEVICE void store_quad(bf16* to, Quad q) {
  *(uint2*)to = make_uint2(round_pair(q.v[0], q.v[1]), round_pair(q.v[2], q.v[3]));
}

DEVICE Quad load_passing(const float* from) {
  float4 q = __ldcs((const float4*)from);
  return {{q.x, q.y, q.z, q.w}};
}

DEVICE void store_passing(float* to, Quad q) {
  __stcs((float4*)to, make_float4(q.v[0], q.v[1], q.v[2], q.v[3]));
}

template <class T, Access ACCESS, class S>
struct Array {
  static constexpr bool QUADS = ACCESS == ALIGNED || ACCESS == PASSING;
  T* data;
  S strides;

  DEVICE long long offset(Place p) const {
    long long at = p.step * strides.step + p.model * strides.model;
    if (ACCESS != PER_MODEL) at += (long long)p.row * strides.row;
    if (QUADS) at += p.column;
    if (ACCESS == STRIDED) at += (long long)p.column * strides.column;
    return at;
  }

  DEVICE T first(Place p) const { return data[offset(p)]; }

  DEVICE Quad read(Place p) const {
    const T* from = data + offset(p);
    if constexpr (ACCESS == PASSING) return load_passing(from);
    if (QUADS) return load_quad(from);  // past `valid`, it reads the row's padding
    Quad q = same(widen(*from));
    if (ACCESS == STRIDED) {
#pragma unroll
      for (int i = 1; i < 4; i++)
        if (i < p.valid) q.v[i] = widen(from[(long long)i * strides.column]);
    }
    return q;
  }

  // Starts bringing a quad's line from memory into the cache, unless it is likely to be there.
  DEVICE void prefetch(Place p) const {
    if (ACCESS == PASSING) prefetch_line(data + offset(p));
  }

  template <class U>
  DEVICE void write_to(U* base, Place p, Quad q) const {
    U* to = base + offset(p);
    if (ACCESS == PER_MODEL || ACCESS == PER_ROW) {
      if (p.column == 0) put(to, q.v[0]);
    } else if (QUADS && p.valid >= 4) {
      if constexpr (ACCESS == PASSING && sizeof(U) == 4) store_passing(to, q);
      else store_quad(to, q);
    } else {
#pragma unroll
      for (int i = 0; i < 4; i++)
        if (i < p.valid) put(to + (long long)i * (QUADS ? 1 : strides.column), q.v[i]);
    }
  }

  // If `held`, the job keeps the values in registers, and memory need not have them yet.
  DEVICE void write(Place p, Quad q, bool held = false) const {
    if (!held) write_to(data, p, q);
  }
};

// A float array with a bf16 copy of the same layout, for products to read.
template <class Wide>
struct Twinned {
  Wide wide;
  bf16* narrow;

  DEVICE void write(Place p, Quad q, bool held) const {
    wide.write(p, q, held);
    wide.write_to(narrow, p, q);
  }
};

struct alignas(8) Number {
  float value;

  DEVICE Quad read(Place) const { return same(value); }
};

struct alignas(8) ColumnIndex {
  DEVICE Quad read(Place p) const {
    return {{p.column + 0.0f, p.column + 1.0f, p.column + 2.0f, p.column + 3.0f}};
  }
};

// The rows of `source` that `index` names.
template <class Source, class Index>
struct Gathered {
  Source source;
  Index index;

  DEVICE Quad read(Place p) const {
    p.row = (int)index.first(p);
    return source.read(p);
  }
};
