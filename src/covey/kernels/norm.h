// The layer norm, without a learned scale or shift.

// Returns the mean of term(offset, count) over a row. A term's lanes past `count` must be zero.
template <class Term>
COVEY_INLINE float row_mean(Index width, Term term) {
  Vector sums = {};
  for_vectors(width, [&](Index j, Index n) COVEY_LAMBDA { sums += term(j, n); });
  return lane_sum(sums) * (1.f / width);
}

// Normalises each row in place, and writes its inverse standard deviation to `factors`. The passes
// are separate so that the processor can overlap different rows' long chains of dependent sums.
inline void normalise_rows(Index rows, Index w, float* data, float* factors) {
  for (Index i = 0; i < rows; ++i) {
    float* z = data + i * w;
    const float mean = row_mean(w, [=](Index j, Index n) COVEY_LAMBDA { return load(z + j, n); });
    for_vectors(w, [=](Index j, Index n) COVEY_LAMBDA { store(z + j, load(z + j, n) - mean, n); });
  }
  for (Index i = 0; i < rows; ++i) {
    const float* z = data + i * w;
    auto square = [=](Index j, Index n) COVEY_LAMBDA { return load(z + j, n) * load(z + j, n); };
    factors[i] = 1 / __builtin_sqrtf(row_mean(w, square) + 1e-5f);
  }
  for (Index i = 0; i < rows; ++i) {
    float *z = data + i * w, factor = factors[i];
    for_vectors(w, [=](Index j, Index n) COVEY_LAMBDA {
      store(z + j, load(z + j, n) * factor, n);
    });
  }
}

// Turns the gradient of the normalised rows into that of the rows before. The two may be one array.
inline void normalise_rows_backward(Index rows, Index w, const float* normalised,
                                    const float* factors, const float* d_normalised,
                                    float* d_rows) {
  for (Index i = 0; i < rows; ++i) {
    const float *z = normalised + i * w, *d = d_normalised + i * w, factor = factors[i];
    float* d_row = d_rows + i * w;
    const float mean = row_mean(w, [=](Index j, Index n) COVEY_LAMBDA { return load(d + j, n); });
    auto product = [=](Index j, Index n) COVEY_LAMBDA { return load(d + j, n) * load(z + j, n); };
    const float slope = row_mean(w, product);
    for_vectors(w, [=](Index j, Index n) COVEY_LAMBDA {
      store(d_row + j, factor * (load(d + j, n) - mean - slope * load(z + j, n)), n);
    });
  }
}
