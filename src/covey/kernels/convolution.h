// An unpadded convolution and a ReLU. It is a product whose left factor has a row for each position
// of the window, and a column for each number under the window. That factor is never written out.

// A matrix whose entry (i, k) is data[rows[i] + columns[k]].
struct Patches {
  const float* data;
  const Index *rows, *columns;
  Patches transposed() const { return {data, columns, rows}; }
};

// The layout of the patches in a chunk of images. The images have the shape
// [image, height, width, channel], and the weight has [height, width, channel, output].
template <int Stride>
struct Convolution {
  Convolution(const Index* images, const Index* weight)
      : image_size(images[1] * images[2] * images[3]), run(weight[1] * weight[2]) {
    const Index channels = images[3], line = images[2] * channels;
    const Index height = (images[1] - weight[0]) / Stride + 1;
    const Index width = (images[2] - weight[1]) / Stride + 1;
    positions = height * width;
    chunk = std::clamp<Index>(512 / positions, 1, images[0]);
    for (Index y = 0; y < weight[0]; ++y) {
      for (Index k = 0; k < run; ++k) offsets.push_back(y * line + k);
    }
    for (Index image = 0; image < chunk; ++image) {
      for (Index y = 0; y < height; ++y) {
        for (Index x = 0; x < width; ++x)
          corners.push_back(image * image_size + Stride * (y * line + x * channels));
      }
    }
  }
  Patches patches(const float* images) const { return {images, corners.data(), offsets.data()}; }

  const Index image_size, run;  // One line of a window is `run` consecutive numbers.
  Index positions, chunk;       // The positions in an image, and the images in a chunk.
  std::vector<Index> corners, offsets;
};

// Does what `multiply` does, in tiles that are one vector wide, as there are few output channels.
inline void multiply_patches(Index rows, Patches left, const Factor& right, Output out) {
  constexpr int kRows = 8;
  const Vector floor = splat(out.relu ? 0 : -__builtin_inff());
  for (Index top = 0; top < rows; top += kRows) {
    const float* row[kRows];  // A tile at the edge repeats the last row.
    COVEY_UNROLL for (int i = 0; i < kRows; ++i)
      row[i] = left.data + left.rows[std::min(top + i, rows - 1)];
    for_vectors(right.columns, [&](Index j, Index n) COVEY_LAMBDA {
      const float* column = right.panel(0, j - j % kPanel) + j % kPanel;
      Vector sums[kRows] = {};
      for (Index k = 0; k < right.depth; ++k) {
        const Vector y = load(column + k * right.stride);
        const Index offset = left.columns[k];
        COVEY_UNROLL for (int i = 0; i < kRows; ++i) sums[i] += splat(row[i][offset]) * y;
      }
      COVEY_UNROLL for (int i = 0; i < kRows; ++i) {
        if (top + i >= rows) break;
        const Vector y = sums[i] + load(out.addend + (top + i) * out.addend_stride + j, n);
        store(out.data + (top + i) * out.stride + j, floor > y ? floor : y, n);
      }
    });
  }
}

// Inputs: images, weight, bias. Output: the convolved images.
template <int Stride>
void convolution_forward(const Array* in, const Array* out) {
  const Convolution<Stride> c(in[0].shape, in[1].shape);
  const Index images = in[0].shape[0], output = in[1].shape[3];
  Factor weight({in[1], output}, c.offsets.size(), output, images * c.positions);
  for (Index i = 0; i < images; i += c.chunk) {
    const Index rows = std::min(c.chunk, images - i) * c.positions;
    Output result{out[0] + i * c.positions * output, output, in[2], 0, true};
    multiply_patches(rows, c.patches(in[0] + i * c.image_size), weight, result);
  }
}

// Inputs: images, weight, d_outputs, outputs. Outputs: d_images, d_weight, d_bias.
template <int Stride>
void convolution_backward(const Array* in, const Array* out) {
  const Convolution<Stride> c(in[0].shape, in[1].shape);
  const Index images = in[0].shape[0], output = in[1].shape[3], depth = c.offsets.size();
  float *d_images = out[0], *d_weight = out[1], *d_bias = out[2];
  Factor transposed({in[1], 1, output}, d_images ? output : 0, depth, images * c.positions);
  Scratch d_linear(c.chunk * c.positions * output), d_patches(c.chunk * c.positions * depth);
  std::fill_n(d_weight, depth * output, 0.f);
  std::fill_n(d_bias, output, 0.f);
  for (Index i = 0; i < images; i += c.chunk) {
    const Index count = std::min(c.chunk, images - i), rows = count * c.positions;
    const float *d = in[2] + i * c.positions * output, *y = in[3] + i * c.positions * output;
    for_vectors(rows * output, [&](Index j, Index n) COVEY_LAMBDA {
      store(d_linear + j, Relu::gradient(load(y + j, n), load(d + j, n)), n);
    });
    Factor right({d_linear, output}, rows, output, depth);
    const Patches patches = c.patches(in[0] + i * c.image_size);
    multiply_patches(depth, patches.transposed(), right, add_to(d_weight, output));
    add_rows(right, d_bias);
    if (!d_images) continue;

    // Each patch's gradient is added to the part of the image that the patch came from.
    multiply(rows, {d_linear, output}, transposed, {d_patches, depth});
    std::fill_n(d_images + i * c.image_size, count * c.image_size, 0.f);
    for (Index row = 0; row < rows; ++row) {
      for (Index k = 0; k < depth; k += c.run) {
        float* to = d_images + i * c.image_size + c.corners[row] + c.offsets[k];
        const float* from = d_patches + row * depth + k;
        for_vectors(c.run, [=](Index j, Index n) COVEY_LAMBDA {
          store(to + j, load(to + j, n) + load(from + j, n), n);
        });
      }
    }
  }
}
