// A dense layer: a linear layer, then an optional layer norm, then an optional activation.

// An activation gives its value, and its gradient from that value.
struct Identity {
  static COVEY_INLINE Vector value(Vector x) { return x; }
  static COVEY_INLINE Vector gradient(Vector, Vector d) { return d; }
};

struct Relu {
  static COVEY_INLINE Vector value(Vector x) { return Vector{} > x ? Vector{} : x; }
  static COVEY_INLINE Vector gradient(Vector y, Vector d) { return y > 0 ? d : Vector{}; }
};

struct Tanh {
  static COVEY_INLINE Vector value(Vector x) { return tanh(x); }
  static COVEY_INLINE Vector gradient(Vector y, Vector d) { return d * (1 - y * y); }
};

// A layer with only a few outputs, such as a value head, would leave most lanes of a tile empty.
// So its vectors run along the inputs instead.
inline bool is_narrow(Index input, Index output) {
  return 2 * output <= kLanes && input % kLanes == 0;
}

inline void narrow_forward(Index rows, Index input, Index output, const float* inputs,
                           const float* weight, const float* bias, float* outputs) {
  Scratch column(input);
  for (Index j = 0; j < output; ++j) {
    for (Index k = 0; k < input; ++k) column[k] = weight[k * output + j];
    for (Index i = 0; i < rows; ++i) {
      Vector sums = {};
      for (Index k = 0; k < input; k += kLanes)
        sums += load(inputs + i * input + k) * load(column + k);
      outputs[i * output + j] = lane_sum(sums) + bias[j];
    }
  }
}

// Does what add_weight_gradient does, by way of the transposed product.
inline void add_narrow_gradient(Index rows, const float* inputs, Index input,
                                const float* d_outputs, Index output, float* d_weight,
                                float* d_bias) {
  Scratch transposed(output * input);
  Factor right({inputs, input}, rows, input, output);
  multiply(output, Matrix{d_outputs, output}.transposed(), right, {transposed, input});
  for (Index j = 0; j < output; ++j) {
    for (Index k = 0; k < input; ++k) d_weight[k * output + j] += transposed[j * input + k];
    float sum = 0;
    for (Index i = 0; i < rows; ++i) sum += d_outputs[i * output + j];
    d_bias[j] += sum;
  }
}

// Inputs: inputs, weight, bias. Outputs: the layer's outputs and, for the gradient of a layer norm,
// the normalised rows and their inverse standard deviations.
template <class Activation, bool Norm>
void dense_forward(const Array* in, const Array* out) {
  const Index rows = in[0].shape[0], input = in[1].shape[0], output = in[1].shape[1];
  if (!Norm && std::is_same_v<Activation, Identity> && is_narrow(input, output))
    return narrow_forward(rows, input, output, in[0], in[1], in[2], out[0]);
  Factor weight({in[1], output}, input, output, rows);
  // The product can apply a ReLU itself. In bfloat16 it copies its rows, so it is given chunks.
  if constexpr (!Norm && !std::is_same_v<Activation, Tanh> && !kBfloat16) {
    constexpr bool relu = std::is_same_v<Activation, Relu>;
    return multiply(rows, {in[0], input}, weight, {out[0], output, in[2], 0, relu});
  }
  const Index chunk = chunk_rows(output);
  const bool saves = out[1].data;
  Scratch unsaved(chunk);
  for (Index i = 0; i < rows; i += chunk) {
    const Index count = std::min(chunk, rows - i);
    float* y = out[0] + i * output;
    float* x = saves ? out[1] + i * output : y;
    multiply(count, {in[0] + i * input, input}, weight, {x, output, in[2]});
    if constexpr (Norm) normalise_rows(count, output, x, saves ? out[2] + i : unsaved);
    for_vectors(count * output, [=](Index j, Index n) COVEY_LAMBDA {
      store(y + j, Activation::value(load(x + j, n)), n);
    });
  }
}

// Inputs: inputs, weight, d_outputs, and the three outputs of dense_forward.
// Outputs: d_inputs, d_weight, d_bias.
template <class Activation, bool Norm>
void dense_backward(const Array* in, const Array* out) {
  const float *inputs = in[0], *weight = in[1], *d_outputs = in[2];
  float *d_inputs = out[0], *d_weight = out[1], *d_bias = out[2];
  const Index rows = in[0].shape[0], input = in[1].shape[0], output = in[1].shape[1];
  const Index chunk = chunk_rows(output);
  Factor transposed({weight, 1, output}, d_inputs ? output : 0, input, rows);
  Scratch d_linear(chunk * output);
  if (d_weight) std::fill_n(d_weight, input * output, 0.f);
  std::fill_n(d_bias, output, 0.f);
  for (Index i = 0; i < rows; i += chunk) {
    const Index count = std::min(chunk, rows - i);
    const float* d = d_outputs + i * output;
    if constexpr (!std::is_same_v<Activation, Identity>) {
      const float* y = in[3] + i * output;
      for_vectors(count * output, [&](Index j, Index n) COVEY_LAMBDA {
        store(d_linear + j, Activation::gradient(load(y + j, n), load(d + j, n)), n);
      });
      d = d_linear;
    }
    if constexpr (Norm) {
      normalise_rows_backward(count, output, in[4] + i * output, in[5] + i, d, d_linear);
      d = d_linear;
    }
    auto add_gradient = is_narrow(input, output) ? add_narrow_gradient : add_weight_gradient;
    if (d_weight) add_gradient(count, inputs + i * input, input, d, output, d_weight, d_bias);
    if (d_inputs) multiply(count, {d, output}, transposed, {d_inputs + i * input, input});
  }
}
