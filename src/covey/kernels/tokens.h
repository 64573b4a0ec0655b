// A transformer's attention and layer norm, tuned for a few tokens of small width.

// The heads are the last axis, so a vector holds one number from each head, and nothing is summed
// across a vector's lanes. The queries have shape [row, query, depth, head]. Each token's key and
// value lie side by side. `chances` holds the softmax weights of one query.
struct Attention {
  explicit Attention(const Array* in)
      : queries(in[0].shape[1]),
        tokens(in[1].shape[1]),
        heads(in[0].shape[3]),
        width(in[0].shape[2] * heads),
        scale(1 / __builtin_sqrtf(in[0].shape[2])),
        chances(tokens * kLanes) {}

  COVEY_INLINE Vector dot(const float* a, const float* b, Index n) const {
    Vector sum = {};
    for (Index d = 0; d < width; d += heads) sum += load(a + d, n) * load(b + d, n);
    return sum;
  }

  COVEY_INLINE void add(float* to, Vector factor, const float* from, Index n) const {
    for (Index d = 0; d < width; d += heads)
      store(to + d, load(to + d, n) + factor * load(from + d, n), n);
  }

  // Calls visit(token's offset, its softmax weight) for each token that is present.
  template <class Visit>
  COVEY_INLINE void attend(const float* query, const float* keys, const bool* present, Index n,
                           Visit visit) const {
    Vector top = splat(-__builtin_inff()), total = {};
    for (Index j = 0; j < tokens; ++j) {
      if (!present[j]) continue;
      Vector score = scale * dot(query, keys + 2 * j * width, n);
      store(chances + j * kLanes, score);
      top = score > top ? score : top;
    }
    for (Index j = 0; j < tokens; ++j) {
      if (!present[j]) continue;
      Exponential e = exponential(load(chances + j * kLanes) - top);
      Vector chance = e.scale * (e.even + e.odd) / (e.even - e.odd);
      store(chances + j * kLanes, chance);
      total += chance;
    }
    const Vector share = 1 / total;
    for (Index j = 0; j < tokens; ++j) {
      if (present[j]) visit(2 * j * width, load(chances + j * kLanes) * share);
    }
  }

  const Index queries, tokens, heads, width;
  const float scale;
  const Scratch chances;
};

// Inputs: queries, keys_values, present. Output: the attended values.
inline void attention_forward(const Array* in, const Array* out) {
  const Attention a(in);
  std::fill_n(&out[0][0], in[0].shape[0] * a.queries * a.width, 0.f);
  for (Index i = 0; i < in[0].shape[0] * a.queries; ++i) {
    const Index row = i / a.queries * a.tokens;
    for_vectors(a.heads, [&](Index h, Index n) COVEY_LAMBDA {
      const float *query = in[0] + i * a.width + h, *keys = in[1] + 2 * row * a.width + h;
      float* output = out[0] + i * a.width + h;
      a.attend(query, keys, in[2].flags() + row, n, [&](Index j, Vector chance) COVEY_LAMBDA {
        a.add(output, chance, keys + j + a.width, n);
      });
    });
  }
}

// Inputs: queries, keys_values, present, outputs, d_outputs. Outputs: d_queries, d_keys_values.
inline void attention_backward(const Array* in, const Array* out) {
  const Attention a(in);
  std::fill_n(&out[0][0], in[0].shape[0] * a.queries * a.width, 0.f);
  std::fill_n(&out[1][0], in[0].shape[0] * a.tokens * 2 * a.width, 0.f);
  for (Index i = 0; i < in[0].shape[0] * a.queries; ++i) {
    const Index row = i / a.queries * a.tokens;
    for_vectors(a.heads, [&](Index h, Index n) COVEY_LAMBDA {
      const Index own = i * a.width + h, all = 2 * row * a.width + h;
      const float *query = in[0] + own, *keys = in[1] + all, *d_output = in[4] + own;
      float *d_query = out[0] + own, *d_keys = out[1] + all;
      const Vector mean = a.dot(d_output, in[3] + own, n);
      a.attend(query, keys, in[2].flags() + row, n, [&](Index j, Vector chance) COVEY_LAMBDA {
        Vector d_score = a.scale * chance * (a.dot(d_output, keys + j + a.width, n) - mean);
        a.add(d_query, d_score, keys + j, n);
        a.add(d_keys + j, d_score, query, n);
        a.add(d_keys + j + a.width, chance, d_output, n);
      });
    });
  }
}

// Inputs: x, y, scale, shift. Outputs: the result, the normalised rows, and each row's inverse
// standard deviation.
inline void add_norm_forward(const Array* in, const Array* out) {
  const Index rows = in[0].shape[0], w = in[0].shape[1], chunk = chunk_rows(w);
  const float *scale = in[2], *shift = in[3];
  for (Index start = 0; start < rows; start += chunk) {
    const Index count = std::min(chunk, rows - start);
    const float *x = in[0] + start * w, *y = in[1] + start * w;
    float *output = out[0] + start * w, *z = out[1] + start * w;
    for_vectors(count * w, [=](Index j, Index n) COVEY_LAMBDA {
      store(z + j, load(x + j, n) + load(y + j, n), n);
    });
    normalise_rows(count, w, z, out[2] + start);
    for (Index i = 0; i < count * w; i += w) {
      for_vectors(w, [=](Index j, Index n) COVEY_LAMBDA {
        store(output + i + j, load(z + i + j, n) * load(scale + j, n) + load(shift + j, n), n);
      });
    }
  }
}

// Inputs: the normalised rows, their inverse standard deviations, scale, d_outputs.
// Outputs: d_sum, which is the gradient of both x and y; d_scale; d_shift.
inline void add_norm_backward(const Array* in, const Array* out) {
  const Index rows = in[0].shape[0], w = in[0].shape[1];
  const float* scale = in[2];
  float *d_scale = out[1], *d_shift = out[2];
  std::fill_n(d_scale, w, 0.f);
  std::fill_n(d_shift, w, 0.f);
  for (Index i = 0; i < rows; ++i) {
    const float *z = in[0] + i * w, *d = in[3] + i * w;
    float* d_sum = out[0] + i * w;
    for_vectors(w, [=](Index j, Index n) COVEY_LAMBDA {
      store(d_sum + j, load(d + j, n) * load(scale + j, n), n);
      store(d_scale + j, load(d_scale + j, n) + load(d + j, n) * load(z + j, n), n);
      store(d_shift + j, load(d_shift + j, n) + load(d + j, n), n);
    });
    normalise_rows_backward(1, w, z, in[1] + i, d_sum, d_sum);
  }
}
