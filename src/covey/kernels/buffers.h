// The memory that the kernels use: the arrays of one call, and scratch space.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace covey {

using Index = int64_t;

// A dense, row-major array. If the caller does not want a result, that result's data is null.
struct Array {
  void* data;
  const Index* shape;
  operator float*() const { return static_cast<float*>(data); }
  const bool* flags() const { return static_cast<const bool*>(data); }
};

using Kernel = void (*)(const Array* in, const Array* out);

// A block of uninitialised floats, which is valid while this object lives. Each thread keeps its
// blocks between calls, so a kernel in a loop neither allocates memory nor causes page faults.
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
