// Products of bfloat16 numbers, with float32 sums. The CPU multiplies pairs of them, so each factor
// is first rounded and packed: entry k along the depth shares 32 bits with entry k + half.

// Rounds two vectors to bfloat16, and packs them into one.
COVEY_INLINE Vector pair(Vector low, Vector high) {
  return (Vector)((((Bits)low + 0x8000) >> 16) | (((Bits)high + 0x8000) & 0xffff0000));
}

// Returns sums plus the products of both members of the pairs in x and y.
COVEY_INLINE Vector add_pair_products(Vector sums, Vector x, Vector y) {
#if defined(__x86_64__) && !defined(COVEY_EMULATE)
  // Compilers name this instruction in different ways, but their assemblers agree.
  if constexpr (kBfloat16) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(x), "v"(y));
    return sums;
  }
#endif
  sums += (Vector)((Bits)x & 0xffff0000) * (Vector)((Bits)y & 0xffff0000);
  return sums + (Vector)((Bits)x << 16) * (Vector)((Bits)y << 16);
}

// Packs a matrix of `depth` columns into one of half as many, and returns that. One of the matrix's
// strides must be 1, and the result is laid out in the same order.
inline Matrix pack_pairs(Matrix source, Index rows, Index depth, float* to) {
  const Index half = (depth + 1) / 2, paired = depth - half;
  if (source.column_stride == 1) {
    for (Index i = 0; i < rows; ++i) {
      const float* row = source.from(i, 0).data;
      for_vectors(paired, [=](Index k, Index n) COVEY_LAMBDA {
        store(to + i * half + k, pair(load(row + k, n), load(row + half + k, n)), n);
      });
      if (paired < half) store(to + i * half + paired, pair(splat(row[paired]), Vector{}), 1);
    }
    return {to, half, 1};
  }
  for (Index k = 0; k < half; ++k) {
    const float *low = source.from(0, k).data, *high = source.from(0, k + half).data;
    for_vectors(rows, [=](Index i, Index n) COVEY_LAMBDA {
      Vector partner = k < paired ? load(high + i, n) : Vector{};
      store(to + k * rows + i, pair(load(low + i, n), partner), n);
    });
  }
  return {to, 1, rows};
}
