// Multiplying 16 x 16 pieces on the tensor cores.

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
    for (int i = 0; i < 4; i++) rounded.r[i] = nudge_for_tf32(__uint_as_float(r[i]));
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
    Fragment split;
#pragma unroll
    for (int i = 0; i < 4; i++) {
      split.high.r[i] = r[i] + 0x1000 & ~0x1fff;  // the nearest tf32
      split.low.r[i] = nudge_for_tf32(__uint_as_float(r[i]) - __uint_as_float(split.high.r[i]));
    }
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

#endif
