// The matrix product. The result is computed in small tiles, each of which stays in registers
// during the sum over the "depth", the axis that the two factors share.

#include "vectors.h"

constexpr int kTileRows = 6;
constexpr Index kPanel = kTileVectors * kLanes;  // The number of columns in a tile.
// With these sizes, a block of the right factor fits in the L2 cache, and the rows of the left
// factor that one tile reads fit in L1.
constexpr Index kBlockDepth = 256, kBlockColumns = 192;

// Long arrays are processed in chunks of about this many rows, which stay in the cache from one
// product to the next. Wide layers use larger chunks, because each chunk reads all the weights.
inline Index chunk_rows(Index width) { return width > 128 ? 252 : 96; }

struct Matrix {
  const float* data;
  Index row_stride, column_stride = 1;
  Matrix from(Index row, Index column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
  Matrix transposed() const { return {data, column_stride, row_stride}; }
};

#include "bfloat16.h"

constexpr float kZeros[kPanel] = {};

// The destination of a product: data = product + addend, optionally followed by a ReLU. The addend
// may be absent, a single row that is added to every row (stride 0), or the destination itself.
struct Output {
  float* data;
  Index stride;
  const float* addend = nullptr;
  Index addend_stride = 0;
  bool relu = false;
};

inline Output add_to(float* data, Index stride) { return {data, stride, data, stride}; }

// Copies up to kLanes rows and columns into a panel. Any missing columns become zeros.
COVEY_INLINE void copy_square(Matrix from, Index rows, Index columns, float* panel) {
  if (from.column_stride == 1) {
    for (Index k = 0; k < rows; ++k) store(panel + k * kPanel, load(from.from(k, 0).data, columns));
  } else if (from.row_stride == 1 && rows == kLanes && columns == kLanes) {
    Vector square[kLanes];
    COVEY_PRAGMA(GCC unroll 16) for (int j = 0; j < kLanes; ++j)
      square[j] = load(from.from(0, j).data);
    transpose(square);
    COVEY_PRAGMA(GCC unroll 16) for (int k = 0; k < kLanes; ++k)
      store(panel + k * kPanel, square[k]);
  } else {
    for (Index k = 0; k < rows; ++k) {
      store(panel + k * kPanel, Vector{});
      for (Index j = 0; j < columns; ++j) panel[k * kPanel + j] = *from.from(k, j).data;
    }
  }
}

// A right factor, which will be multiplied by `rows` rows in total. It is copied into contiguous,
// padded panels if it is wide and there are enough rows to repay the copy, or if whole vectors
// cannot be read from it in place. The bfloat16 variant also rounds it, if the product is large
// enough to repay that.
struct Factor {
  Factor(Matrix source, Index full_depth, Index columns, Index rows)
      : in_pairs(kBfloat16 && rows > 48 && full_depth >= 32 && columns >= kPanel),
        full_depth(full_depth),
        depth(in_pairs ? (full_depth + 1) / 2 : full_depth),
        columns(columns),
        packed(in_pairs || (rows > 48 && source.row_stride > kPanel) ||
               source.column_stride != 1 || columns % kLanes != 0),
        storage(packed ? depth * (columns + kPanel) : 0),
        data(packed ? storage : source.data),
        stride(packed ? kPanel : source.row_stride) {
    if (!packed) return;
    Scratch pairs(in_pairs ? depth * columns : 0);
    if (in_pairs) source = pack_pairs(source.transposed(), columns, full_depth, pairs).transposed();
    // Copying in squares fetches each cache line of the source once, in either layout.
    for (Index k = 0; k < depth; k += kLanes) {
      for (Index j = 0; j < columns; j += kLanes) {
        float* to = storage + j / kPanel * kPanel * depth + k * kPanel + j % kPanel;
        copy_square(source.from(k, j), std::min<Index>(kLanes, depth - k),
                    std::min<Index>(kLanes, columns - j), to);
      }
    }
  }
  const float* panel(Index k, Index j) const {
    return data + k * stride + (packed ? j * depth : j);
  }

  const bool in_pairs;
  const Index full_depth, depth, columns;  // With pairs, `depth` counts them.
  const bool packed;
  const Scratch storage;
  const float* const data;
  const Index stride;
};

// Computes one tile. A tile at the edge of the result is passed to a smaller instantiation.
template <bool Pairs, int Rows = kTileRows, int Vectors = kTileVectors>
void tile(Index rows, Index columns, Index depth, const Matrix& left, const float* right,
          Index right_stride, const Output& out) {
  if constexpr (Rows > 1) {
    if (rows < Rows)
      return tile<Pairs, Rows - 1, Vectors>(rows, columns, depth, left, right, right_stride, out);
  }
  if constexpr (Vectors > 1) {
    if (columns <= (Vectors - 1) * kLanes)
      return tile<Pairs, Rows, Vectors - 1>(rows, columns, depth, left, right, right_stride, out);
  }
  Vector sums[Rows][Vectors] = {};
  const float* column = left.data;
  COVEY_PRAGMA(GCC unroll 2) for (Index k = 0; k < depth; ++k) {
    COVEY_UNROLL for (int i = 0; i < Rows; ++i) {
      Vector x = splat(column[i * left.row_stride]);
      COVEY_UNROLL for (int v = 0; v < Vectors; ++v) {
        Vector y = load(right + v * kLanes);
        sums[i][v] = Pairs ? add_pair_products(sums[i][v], x, y) : sums[i][v] + x * y;
      }
    }
    column += left.column_stride;
    right += right_stride;
  }

  const float* addend = out.addend ? out.addend : kZeros;
  const float floor = out.relu ? 0 : -__builtin_inff();
  float* const data = out.data;
  const Index stride = out.stride, addend_stride = out.addend_stride;
  COVEY_UNROLL for (int v = 0; v < Vectors; ++v) {
    const Index j = v * kLanes;
    if (v + 1 < Vectors || j + kLanes <= columns) {
      COVEY_UNROLL for (int i = 0; i < Rows; ++i) {
        Vector y = sums[i][v] + load(addend + i * addend_stride + j);
        store(data + i * stride + j, splat(floor) > y ? splat(floor) : y);
      }
      continue;
    }
    float edge[Rows][kLanes];
    COVEY_UNROLL for (int i = 0; i < Rows; ++i) store(edge[i], sums[i][v]);
    for (Index c = j; c < columns; ++c) {
      COVEY_UNROLL for (int i = 0; i < Rows; ++i) {
        float y = edge[i][c - j] + addend[i * addend_stride + c];
        data[i * stride + c] = floor > y ? floor : y;
      }
    }
  }
}

// Computes left · right, and writes the result as `out` describes.
inline void multiply(Index rows, Matrix left, const Factor& right, Output out) {
  Scratch pairs(right.in_pairs ? rows * right.depth : 0);
  if (right.in_pairs) left = pack_pairs(left, rows, right.full_depth, pairs);
  // A long, narrow left factor does not fit in L2, and is read in an order that the hardware does
  // not predict, so it is prefetched.
  const bool streams = left.row_stride <= kBlockDepth && rows * left.row_stride > 1 << 18;
  for (Index k = 0; k < right.depth; k += kBlockDepth) {
    Index depth = std::min(kBlockDepth, right.depth - k);
    bool relu = out.relu && k + depth == right.depth;
    Output sum = k == 0 ? out : add_to(out.data, out.stride);
    for (Index block = 0; block < right.columns; block += kBlockColumns) {
      Index end = std::min(block + kBlockColumns, right.columns);
      for (Index i = 0; i < rows; i += kTileRows) {
        Matrix strip = left.from(i, k);
        if (streams && i + 3 * kTileRows <= rows) {
          const float* soon = strip.from(2 * kTileRows, 0).data;
          for (Index c = 0; c < kTileRows * depth; c += 16) __builtin_prefetch(soon + c);
        }
        for (Index j = block; j < end; j += kPanel) {
          const float* addend = sum.addend ? sum.addend + i * sum.addend_stride + j : nullptr;
          Output part{out.data + i * out.stride + j, out.stride, addend, sum.addend_stride, relu};
          auto compute = right.in_pairs ? tile<kBfloat16> : tile<false>;
          compute(rows - i, end - j, depth, strip, right.panel(k, j), right.stride, part);
        }
      }
    }
  }
}

// Adds the sum of the rows of `terms` to `sums`.
inline void add_rows(const Factor& terms, float* sums) {
  Scratch ones(terms.full_depth);
  std::fill_n(&ones[0], terms.full_depth, 1.f);
  multiply(1, {ones, 0}, terms, add_to(sums, terms.columns));
}

// Adds inputsᵀ · d_outputs to d_weight, and the sum of d_outputs' rows to d_bias if it is given.
inline void add_weight_gradient(Index rows, const float* inputs, Index input,
                                const float* d_outputs, Index output, float* d_weight,
                                float* d_bias = nullptr) {
  Factor right({d_outputs, output}, rows, output, input);
  multiply(input, Matrix{inputs, input}.transposed(), right, add_to(d_weight, output));
  if (d_bias) add_rows(right, d_bias);
}
