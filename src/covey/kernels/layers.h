// The layers of reference.py and their gradients. fused.py calls them, and gives the arrays'
// shapes. A name such as d_outputs is the gradient of the loss with respect to the outputs.
// native.cc compiles this file, and the files that it includes, once for each instruction set.

#include "product.h"
#include "adam.h"
#include "random.h"
#include "norm.h"
#include "dense.h"
#include "convolution.h"
#include "tokens.h"

// The cells Gru and Lstm compute one step of one row, whose hidden state h has width w.
//
// When `forward` is called, `gates` holds the input times its weights plus the bias, and
// `recurrent` holds the previous hidden state times its weights. `forward` overwrites `gates` with
// the kSaved vectors that `backward` needs.
//
// `backward` writes the gradients of those two products to d_gates and d_recurrent. It replaces d_h
// with the part of the previous hidden state's gradient that does not pass through a product.
struct Gru {
  static constexpr int kGates = 3, kSaved = 4;
  static constexpr bool kHasCell = false;

  static void forward(Index w, float* gates, const float* recurrent, const float* bias,
                      const float* previous, float* h, float* /*cell*/) {
    for_vectors(2 * w, [=](Index j, Index n) COVEY_LAMBDA {
      store(gates + j, sigmoid(load(gates + j, n) + load(recurrent + j, n)), n);
    });
    for_vectors(w, [=](Index j, Index n) COVEY_LAMBDA {
      float* g = gates + j;
      Vector recalled = load(recurrent + 2 * w + j, n) + load(bias + 3 * w + j, n);
      Vector candidate = tanh(load(g + 2 * w, n) + load(g, n) * recalled);
      store(h + j, candidate + load(g + w, n) * (load(previous + j, n) - candidate), n);
      store(g + 2 * w, candidate, n);
      store(g + 3 * w, recalled, n);
    });
  }

  static void backward(Index w, const float* gates, const float* previous, const float* d_output,
                       float* d_h, float* /*d_cell*/, float* d_gates, float* d_recurrent) {
    for_vectors(w, [=](Index j, Index n) COVEY_LAMBDA {
      const float* g = gates + j;
      Vector reset = load(g, n), update = load(g + w, n), candidate = load(g + 2 * w, n);
      Vector d = load(d_h + j, n) + load(d_output + j, n), d_new = d * (1 - update);
      Vector d_candidate = d_new * (1 - candidate * candidate), d_recalled = d_candidate * reset;
      Vector d_reset = d_recalled * load(g + 3 * w, n) * (1 - reset);
      Vector d_update = d_new * update * (load(previous + j, n) - candidate);
      store(d_h + j, d * update, n);
      store(d_gates + j, d_reset, n);
      store(d_gates + w + j, d_update, n);
      store(d_gates + 2 * w + j, d_candidate, n);
      store(d_recurrent + j, d_reset, n);
      store(d_recurrent + w + j, d_update, n);
      store(d_recurrent + 2 * w + j, d_recalled, n);
    });
  }
};

// Here `write`, `keep` and `show` are the input, forget and output gates.
struct Lstm {
  static constexpr int kGates = 4, kSaved = 5;
  static constexpr bool kHasCell = true;

  static void forward(Index w, float* gates, const float* recurrent, const float* /*bias*/,
                      const float* /*previous*/, float* h, float* cell) {
    for (Index part = 0; part < 4 * w; part += w) {
      for_vectors(w, [=](Index j, Index n) COVEY_LAMBDA {
        Vector x = load(gates + part + j, n) + load(recurrent + part + j, n);
        store(gates + part + j, part == 2 * w ? tanh(x) : sigmoid(x), n);
      });
    }
    for_vectors(w, [=](Index j, Index n) COVEY_LAMBDA {
      float* g = gates + j;
      Vector old = load(cell + j, n), c = load(g + w, n) * old + load(g, n) * load(g + 2 * w, n);
      store(h + j, load(g + 3 * w, n) * tanh(c), n);
      store(cell + j, c, n);
      store(g + 4 * w, old, n);
    });
  }

  // Both products have the same gradient, so d_recurrent is d_gates.
  static void backward(Index w, const float* gates, const float* /*previous*/,
                       const float* d_output, float* d_h, float* d_cell, float* d_gates, float*) {
    for_vectors(w, [=](Index j, Index n) COVEY_LAMBDA {
      const float* g = gates + j;
      Vector write = load(g, n), keep = load(g + w, n), candidate = load(g + 2 * w, n);
      Vector show = load(g + 3 * w, n), old = load(g + 4 * w, n);
      Vector squashed = tanh(keep * old + write * candidate);
      Vector d = (load(d_h + j, n) + load(d_output + j, n)) * show;
      Vector d_c = load(d_cell + j, n) + d * (1 - squashed * squashed);
      store(d_h + j, Vector{}, n);
      store(d_cell + j, d_c * keep, n);
      store(d_gates + j, d_c * candidate * write * (1 - write), n);
      store(d_gates + w + j, d_c * old * keep * (1 - keep), n);
      store(d_gates + 2 * w + j, d_c * write * (1 - candidate * candidate), n);
      store(d_gates + 3 * w + j, d * squashed * (1 - show), n);
    });
  }
};

// Copies a hidden state, with zeros in the rows that begin an episode. `to` may equal `state`.
inline void restart(Index rows, Index w, const bool* first, const float* state, float* to) {
  if (to != state) std::copy_n(state, rows * w, to);
  for (Index i = 0; i < rows; ++i) {
    if (first[i]) std::fill_n(to + i * w, w, 0.f);
  }
}

// Inputs: inputs, first, hidden, input_weight, hidden_weight, bias and an LSTM's cell state.
// Outputs: each step's hidden state, the saved gates, and an LSTM's last cell state.
template <class Cell>
void recurrent_forward(const Array* in, const Array* out) {
  const float *inputs = in[0], *hidden = in[2], *bias = in[5];
  float *outputs = out[0], *saved = out[1], *cell = nullptr;
  const Index time = in[0].shape[0], rows = in[0].shape[1], input = in[0].shape[2];
  const Index w = in[2].shape[1], wide = Cell::kGates * w, kept = Cell::kSaved * w;
  const Index chunk = std::max<Index>(1, chunk_rows(w) / rows);
  Factor input_weight({in[3], wide}, input, wide, time * rows);
  Factor hidden_weight({in[4], wide}, w, wide, time * rows);
  Scratch unsaved(saved ? 0 : chunk * rows * kept), recurrent(rows * wide), previous(rows * w);
  if constexpr (Cell::kHasCell) std::copy_n(&in[6][0], rows * w, cell = out[2]);

  for (Index t = 0; t < time; ++t) {
    const bool* first = in[1].flags() + t * rows;
    float* gates = saved ? saved + t * rows * kept : unsaved + t % chunk * rows * kept;
    float* h = outputs + t * rows * w;
    if (t % chunk == 0) {
      multiply(std::min(chunk, time - t) * rows, {inputs + t * rows * input, input}, input_weight,
               {gates, kept, bias});
    }
    restart(rows, w, first, t ? h - rows * w : hidden, previous);
    if (cell) restart(rows, w, first, cell, cell);
    multiply(rows, {previous, w}, hidden_weight, {recurrent, wide});
    for (Index i = 0; i < rows; ++i) {
      Cell::forward(w, gates + i * kept, recurrent + i * wide, bias, previous + i * w, h + i * w,
                    cell ? cell + i * w : nullptr);
    }
  }
}

// Inputs: inputs, first, hidden, input_weight, hidden_weight, outputs, the saved gates, d_outputs
// and the gradient of an LSTM's last cell state.
// Outputs: d_inputs, d_hidden, d_input_weight, d_hidden_weight, d_bias and an LSTM's d_cell.
template <class Cell>
void recurrent_backward(const Array* in, const Array* out) {
  const float *inputs = in[0], *hidden = in[2], *outputs = in[5], *saved = in[6];
  const float* d_outputs = in[7];
  float *d_inputs = out[0], *d_h = out[1], *d_input_weight = out[2], *d_hidden_weight = out[3];
  float *d_bias = out[4], *d_cell = nullptr;
  const Index time = in[0].shape[0], rows = in[0].shape[1], input = in[0].shape[2];
  const Index w = in[2].shape[1], wide = Cell::kGates * w, kept = Cell::kSaved * w;
  const Index chunk = std::max<Index>(1, chunk_rows(std::max(w, input)) / rows);
  Factor input_weight({in[3], 1, wide}, d_inputs ? wide : 0, input, time * rows);
  Factor hidden_weight({in[4], 1, wide}, wide, w, time * rows);
  Scratch previous(chunk * rows * w), d_gates(chunk * rows * wide);
  Scratch separate(Cell::kHasCell ? 0 : chunk * rows * wide);
  float* d_recurrent = Cell::kHasCell ? d_gates : separate;
  std::fill_n(d_h, rows * w, 0.f);
  std::fill_n(d_input_weight, input * wide, 0.f);
  std::fill_n(d_hidden_weight, w * wide, 0.f);
  std::fill_n(d_bias, 4 * w, 0.f);
  if constexpr (Cell::kHasCell) std::copy_n(&in[8][0], rows * w, d_cell = out[5]);

  for (Index t = time - 1; t >= 0; --t) {
    const Index now = t * rows, slot = t % chunk * rows;
    const bool* first = in[1].flags() + now;
    restart(rows, w, first, t ? outputs + (now - rows) * w : hidden, previous + slot * w);
    for (Index i = 0; i < rows; ++i) {
      Cell::backward(w, saved + (now + i) * kept, previous + (slot + i) * w,
                     d_outputs + (now + i) * w, d_h + i * w, d_cell ? d_cell + i * w : nullptr,
                     d_gates + (slot + i) * wide, d_recurrent + (slot + i) * wide);
    }
    multiply(rows, {d_recurrent + slot * wide, wide}, hidden_weight, add_to(d_h, w));
    restart(rows, w, first, d_h, d_h);
    if (d_cell) restart(rows, w, first, d_cell, d_cell);
    if (slot != 0) continue;

    const Index count = std::min(chunk, time - t) * rows;
    add_weight_gradient(count, previous, w, d_recurrent, wide, d_hidden_weight);
    if (Cell::kGates == 3) add_rows({{d_recurrent + 2 * w, wide}, count, w, 1}, d_bias + wide);
    add_weight_gradient(count, inputs + now * input, input, d_gates, wide, d_input_weight, d_bias);
    if (d_inputs) multiply(count, {d_gates, wide}, input_weight, {d_inputs + now * input, input});
  }
}

// Inputs: gates, first, hidden. Output: each step's hidden state.
inline void mingru_forward(const Array* in, const Array* out) {
  const Index time = in[0].shape[0], rows = in[0].shape[1], w = in[2].shape[1];
  for (Index i = 0; i < time * rows; ++i) {
    const float* gates = in[0] + 2 * i * w;
    const float* previous = i < rows ? in[2] + i * w : out[0] + (i - rows) * w;
    const bool first = in[1].flags()[i];
    float* h = out[0] + i * w;
    for_vectors(w, [=](Index j, Index n) COVEY_LAMBDA {
      Vector old = first ? Vector{} : load(previous + j, n);
      store(h + j, old + sigmoid(load(gates + j, n)) * (load(gates + w + j, n) - old), n);
    });
  }
}

// Inputs: gates, first, hidden, outputs, d_outputs. Outputs: d_gates, d_hidden.
inline void mingru_backward(const Array* in, const Array* out) {
  const Index time = in[0].shape[0], rows = in[0].shape[1], w = in[2].shape[1];
  std::fill_n(&out[1][0], rows * w, 0.f);
  for (Index i = time * rows - 1; i >= 0; --i) {
    const float *gates = in[0] + 2 * i * w, *d_output = in[4] + i * w;
    const float* previous = i < rows ? in[2] + i * w : in[3] + (i - rows) * w;
    const bool first = in[1].flags()[i];
    float *d_gates = out[0] + 2 * i * w, *d_h = out[1] + i % rows * w;
    for_vectors(w, [=](Index j, Index n) COVEY_LAMBDA {
      Vector old = first ? Vector{} : load(previous + j, n), update = sigmoid(load(gates + j, n));
      Vector d = load(d_h + j, n) + load(d_output + j, n), d_kept = d * (1 - update);
      store(d_gates + j, d_kept * update * (load(gates + w + j, n) - old), n);
      store(d_gates + w + j, d * update, n);
      store(d_h + j, first ? Vector{} : d_kept, n);
    });
  }
}

// In the LRU's arrays, a complex vector is w real parts followed by w imaginary parts.
// Inputs: inputs, first, hidden, decay. Output: each step's hidden state.
inline void lru_forward(const Array* in, const Array* out) {
  const Index time = in[0].shape[0], rows = in[0].shape[1], w = in[0].shape[2] / 2;
  const float* decay = in[3];
  for (Index i = 0; i < time * rows; ++i) {
    const float* input = in[0] + 2 * i * w;
    const float* previous = i < rows ? in[2] + 2 * i * w : out[0] + 2 * (i - rows) * w;
    float* h = out[0] + 2 * i * w;
    if (in[1].flags()[i]) {
      std::copy_n(input, 2 * w, h);
      continue;
    }
    for_vectors(w, [=](Index j, Index n) COVEY_LAMBDA {
      Vector a_real = load(decay + j, n), a_imag = load(decay + w + j, n);
      Vector old_real = load(previous + j, n), old_imag = load(previous + w + j, n);
      store(h + j, load(input + j, n) + a_real * old_real - a_imag * old_imag, n);
      store(h + w + j, load(input + w + j, n) + a_real * old_imag + a_imag * old_real, n);
    });
  }
}

// Inputs: first, hidden, decay, outputs, d_outputs. Outputs: d_inputs, d_hidden, d_decay.
inline void lru_backward(const Array* in, const Array* out) {
  const Index time = in[3].shape[0], rows = in[3].shape[1], w = in[3].shape[2] / 2;
  const float* decay = in[2];
  float* d_decay = out[2];
  std::fill_n(&out[1][0], 2 * rows * w, 0.f);
  std::fill_n(d_decay, 2 * w, 0.f);
  for (Index i = time * rows - 1; i >= 0; --i) {
    const float* d_output = in[4] + 2 * i * w;
    const float* previous = i < rows ? in[1] + 2 * i * w : in[3] + 2 * (i - rows) * w;
    const bool first = in[0].flags()[i];
    float *d_input = out[0] + 2 * i * w, *d_h = out[1] + 2 * (i % rows) * w;
    for_vectors(w, [=](Index j, Index n) COVEY_LAMBDA {
      Vector d_real = load(d_h + j, n) + load(d_output + j, n);
      Vector d_imag = load(d_h + w + j, n) + load(d_output + w + j, n);
      store(d_input + j, d_real, n);
      store(d_input + w + j, d_imag, n);
      if (first) {
        store(d_h + j, Vector{}, n);
        store(d_h + w + j, Vector{}, n);
        return;
      }
      // The gradient of one factor of a product is d times the other factor's conjugate.
      Vector a_real = load(decay + j, n), a_imag = load(decay + w + j, n);
      Vector old_real = load(previous + j, n), old_imag = load(previous + w + j, n);
      store(d_h + j, d_real * a_real + d_imag * a_imag, n);
      store(d_h + w + j, d_imag * a_real - d_real * a_imag, n);
      store(d_decay + j, load(d_decay + j, n) + d_real * old_real + d_imag * old_imag, n);
      store(d_decay + w + j, load(d_decay + w + j, n) + d_imag * old_real - d_real * old_imag, n);
    });
  }
}

inline Kernel find_kernel(std::string_view name) {
  if (name == "dense_forward") return dense_forward<Identity, false>;
  if (name == "dense_backward") return dense_backward<Identity, false>;
  if (name == "dense_relu_forward") return dense_forward<Relu, false>;
  if (name == "dense_relu_backward") return dense_backward<Relu, false>;
  if (name == "dense_tanh_forward") return dense_forward<Tanh, false>;
  if (name == "dense_tanh_backward") return dense_backward<Tanh, false>;
  if (name == "dense_norm_forward") return dense_forward<Identity, true>;
  if (name == "dense_norm_backward") return dense_backward<Identity, true>;
  if (name == "dense_norm_relu_forward") return dense_forward<Relu, true>;
  if (name == "dense_norm_relu_backward") return dense_backward<Relu, true>;
  if (name == "dense_norm_tanh_forward") return dense_forward<Tanh, true>;
  if (name == "dense_norm_tanh_backward") return dense_backward<Tanh, true>;
  if (name == "convolution_1_forward") return convolution_forward<1>;
  if (name == "convolution_1_backward") return convolution_backward<1>;
  if (name == "convolution_2_forward") return convolution_forward<2>;
  if (name == "convolution_2_backward") return convolution_backward<2>;
  if (name == "gru_forward") return recurrent_forward<Gru>;
  if (name == "gru_backward") return recurrent_backward<Gru>;
  if (name == "lstm_forward") return recurrent_forward<Lstm>;
  if (name == "lstm_backward") return recurrent_backward<Lstm>;
  if (name == "mingru_forward") return mingru_forward;
  if (name == "mingru_backward") return mingru_backward;
  if (name == "lru_forward") return lru_forward;
  if (name == "lru_backward") return lru_backward;
  if (name == "attention_forward") return attention_forward;
  if (name == "attention_backward") return attention_backward;
  if (name == "add_norm_forward") return add_norm_forward;
  if (name == "add_norm_backward") return add_norm_backward;
  if (name == "join") return join;
  if (name == "adam") return adam;
  if (name == "threefry") return threefry;
  return nullptr;
}
