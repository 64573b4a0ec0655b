// Arithmetic on vectors of kLanes floats. Every function passes a NaN on to its result.

using Vector = float __attribute__((vector_size(4 * kLanes)));
using Bits = uint32_t __attribute__((vector_size(4 * kLanes)));
// Clang drops the alignment if this is written with `using`.
typedef float Unaligned __attribute__((vector_size(4 * kLanes), aligned(4)));

// Returns a vector with x in every lane.
COVEY_INLINE Vector splat(float x) { return x - Vector{}; }

// Reads `count` floats, and fills the remaining lanes with zeros.
COVEY_INLINE Vector load(const float* from, Index count = kLanes) {
  if (count == kLanes) return *reinterpret_cast<const Unaligned*>(from);
  Vector x = {};
  for (int i = 0; i < kLanes; ++i) x[i] = i < count ? from[i] : 0;
  return x;
}

COVEY_INLINE void store(float* to, Vector x, Index count = kLanes) {
  if (count == kLanes) {
    *reinterpret_cast<Unaligned*>(to) = x;
    return;
  }
  for (int i = 0; i < kLanes; ++i) {
    if (i < count) to[i] = x[i];
  }
}

// Calls body(offset, count) for each vector of a row. Only the last vector can be short.
template <class Body>
COVEY_INLINE void for_vectors(Index size, Body body) {
  Index j = 0;
  for (; j + kLanes <= size; j += kLanes) body(j, kLanes);
  if (j < size) body(j, size - j);
}

// Returns the sum of a vector's lanes.
COVEY_INLINE float lane_sum(Vector x) {
  using Quad = float __attribute__((vector_size(16)));
  Quad quads[kLanes / 4];
  std::memcpy(quads, &x, sizeof x);
  COVEY_UNROLL for (int i = 1; i < kLanes / 4; ++i) quads[0] += quads[i];
  return (quads[0][0] + quads[0][2]) + (quads[0][1] + quads[0][3]);
}

// Returns a[First], b[First], a[First + 1], b[First + 1] and so on, which is one instruction.
template <int First, size_t... Lane>
COVEY_INLINE Vector interleave(Vector a, Vector b, std::index_sequence<Lane...>) {
  return Vector{(Lane % 2 ? b : a)[First + Lane / 2]...};
}

// Transposes a square of kLanes vectors, by interleaving its two halves log₂(kLanes) times.
COVEY_INLINE void transpose(Vector* square) {
  constexpr auto kEachLane = std::make_index_sequence<kLanes>();
  constexpr int kHalf = kLanes / 2;
  COVEY_UNROLL for (int span = 1; span < kLanes; span *= 2) {
    Vector next[kLanes];
    COVEY_UNROLL for (int i = 0; i < kHalf; ++i) {
      next[2 * i] = interleave<0>(square[i], square[i + kHalf], kEachLane);
      next[2 * i + 1] = interleave<kHalf>(square[i], square[i + kHalf], kEachLane);
    }
    COVEY_PRAGMA(GCC unroll 16) for (int i = 0; i < kLanes; ++i) square[i] = next[i];
  }
}

// The parts of eˣ = scale · (even + odd) / (even − odd). This is a power of two times the [3/3]
// Padé approximant of the remainder, whose error is below 1e-8. The division is left to the
// caller, which can merge it with another division.
struct Exponential {
  Vector scale, even, odd;
};

COVEY_INLINE Exponential exponential(Vector x) {
  // Sigmoid and tanh are flat beyond this range, and their products stay clear of denormals.
  x = splat(30) < x ? splat(30) : x;
  x = splat(-30) > x ? splat(-30) : x;
  // Adding 1.5 · 2²³ rounds to an integer, left in the low bits; 127 is the exponent's bias.
  constexpr float kRound = 12582912 + 127;
  Vector rounded = x * 1.44269504f + kRound;
  Vector r = x - (rounded - kRound) * 0.693147181f;
  Vector square = r * r;
  return {(Vector)((Bits)rounded << 23), square * 12 + 120, (square + 60) * r};
}

COVEY_INLINE Vector sigmoid(Vector x) {
  Exponential e = exponential(x);
  Vector top = e.scale * (e.even + e.odd);
  return top / (top + (e.even - e.odd));
}

COVEY_INLINE Vector tanh(Vector x) {
  Exponential e = exponential(x + x);
  Vector below = e.scale - 1, above = e.scale + 1;
  return (below * e.even + above * e.odd) / (above * e.even + below * e.odd);
}
