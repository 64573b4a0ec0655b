// Memory as the kernels see it: the arrays of one call, and working space.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string_view>
#include <vector>

namespace covey {

using Index = int64_t;

// A dense, row-major array. An empty result is one the caller does not want: its data is null.
struct Array {
  void* data;
  const Index* shape;
  operator float*() const { return static_cast<float*>(data); }
  const bool* flags() const { return static_cast<const bool*>(data); }
};

using Kernel = void (*)(const Array* in, const Array* out);

// Uninitialised floats, valid while this object lives. Each thread keeps its blocks between
// calls, so a kernel in a loop neither allocates nor faults in fresh pages.
class Scratch {
 public:
  explicit Scratch(Index count) : pool_(thread_pool()) {
    if (pool_.used == pool_.blocks.size()) pool_.blocks.emplace_back();
    auto& block = pool_.blocks[pool_.used];
    block.resize(std::max<size_t>(block.size(), count / 16 + 1));
    data_ = reinterpret_cast<float*>(block.data());
    ++pool_.used;
  }
  Scratch(const Scratch&) = delete;
  ~Scratch() { --pool_.used; }
  operator float*() const { return data_; }

 private:
  struct alignas(64) CacheLine {
    float values[16];
  };
  struct Pool {
    std::vector<std::vector<CacheLine>> blocks;
    size_t used = 0;
  };
  static Pool& thread_pool() {
    thread_local Pool pool;
    return pool;
  }
  Pool& pool_;
  float* data_;
};

}  // namespace covey
