// The optimiser's kernels: joining the gradients, and Adam as reference.py defines it.

// Inputs: any number of non-empty vectors. Output: their concatenation.
void join(const Array* in, const Array* out) {
  for (Index at = 0; at < out[0].shape[0]; at += in->shape[0], ++in)
    std::copy_n(&in[0][0], in->shape[0], out[0] + at);
}

// Inputs: the gradient, the first moment, the second moment and the three factors.
// Outputs: the update direction and the two new moments.
void adam(const Array* in, const Array* out) {
  const float* factors = in[3];
  const float size = factors[0], spread = factors[1], floor = factors[2];
  for_vectors(out[0].shape[0], [&](Index at, Index count) COVEY_LAMBDA {
    Vector gradient = load((float*)in[0] + at, count), root;
    Vector mean = 0.9f * load((float*)in[1] + at, count) + 0.1f * gradient;
    Vector square = 0.999f * load((float*)in[2] + at, count) + 0.001f * (gradient * gradient);
    for (int i = 0; i < kLanes; ++i) root[i] = __builtin_sqrtf(spread * square[i]);
    store((float*)out[0] + at, size * mean / (root + floor), count);
    store((float*)out[1] + at, mean, count);
    store((float*)out[2] + at, square, count);
  });
}
