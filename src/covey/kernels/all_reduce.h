// Sums arrays over CPU devices, which are threads of one process.
//
// XLA's all-reduce puts a waiting device to sleep, and waking it takes longer than a small
// network's whole gradient step. Here a device spins while it waits. After a short while it gives
// its thread back to XLA instead, so a slow device wastes little.
//
// A program that uses this kernel must not use XLA's collectives too. Those block their thread, and
// by then the device that they wait for may be queued on that same thread.

#include <atomic>
#include <chrono>
#include <map>
#include <mutex>
#include <thread>

#include "buffers.h"
#include "xla/ffi/api/ffi.h"

namespace covey {

namespace ffi = xla::ffi;

using Clock = std::chrono::steady_clock;

constexpr auto kLongestSpin = std::chrono::milliseconds(1);
constexpr Index kSumChunk = 4096;  // The number of values that a thread sums at a time.

// A long wait may mean that the awaited thread needs this core.
inline void yield_if_slow(Clock::time_point began) {
  if (Clock::now() > began + std::chrono::microseconds(20)) std::this_thread::yield();
}

// One sum, in which each of several devices has the same number of arrays, of the same sizes.
class Reduction {
 public:
  struct Buffer {
    const void* input;
    void* output;
    Index size;
    bool is_float;  // Otherwise it holds 32-bit integers.
  };

  explicit Reduction(Index devices) : buffers_(devices) {}

  // Adds a device's arrays, and returns whether that was the last device. Calls must not overlap.
  bool join(Index device, std::vector<Buffer> buffers) {
    buffers_[device] = std::move(buffers);
    if (++joined_ < buffers_.size()) return false;
    for (size_t array = 0; array < buffers_[0].size(); ++array) {
      const Index size = buffers_[0][array].size;
      for (Index start = 0; start < size; start += kSumChunk)
        chunks_.push_back({array, start, std::min(kSumChunk, size - start)});
    }
    complete_ = true;
    return true;
  }

  // Waits for the other devices and does a share of the sum. The future is ready when it is done.
  ffi::Future wait(ffi::ThreadPool pool) {
    ffi::Promise promise;
    ffi::Future future(promise);
    const auto began = Clock::now();
    while (!complete_) {
      if (Clock::now() > began + kLongestSpin && sleep(promise)) return future;
      yield_if_slow(began);
    }
    for (size_t index; (index = next_chunk_++) < chunks_.size(); ++summed_) {
      const Chunk chunk = chunks_[index];
      buffers_[0][chunk.array].is_float ? sum<float>(chunk) : sum<uint32_t>(chunk);
    }
    while (summed_ < chunks_.size()) yield_if_slow(began);
    // A sleeping device goes on in whichever thread wakes it, so that must be another thread.
    for (auto& sleeper : take_sleepers())
      pool.Schedule([sleeper]() mutable { sleeper.SetAvailable(); });
    promise.SetAvailable();
    return future;
  }

 private:
  struct Chunk {
    size_t array;
    Index start, size;
  };

  // The devices are added in order, so that the rounding does not depend on who comes first.
  template <class Number>
  void sum(Chunk chunk) const {
    auto input = [&](size_t device) {
      return static_cast<const Number*>(buffers_[device][chunk.array].input) + chunk.start;
    };
    auto output = [&](size_t device) {
      return static_cast<Number*>(buffers_[device][chunk.array].output) + chunk.start;
    };
    std::copy_n(input(0), chunk.size, output(0));
    for (size_t device = 1; device < buffers_.size(); ++device)
      add(chunk.size, input(device), output(0));
    for (size_t device = 1; device < buffers_.size(); ++device)
      std::copy_n(output(0), chunk.size, output(device));
  }

  // The inner loop has a fixed length, so that the compiler turns it into vector instructions.
  template <class Number>
  static void add(Index size, const Number* __restrict terms, Number* __restrict total) {
    Index j = 0;
    for (; j + 8 <= size; j += 8) {
      for (int lane = 0; lane < 8; ++lane) total[j + lane] += terms[j + lane];
    }
    for (; j < size; ++j) total[j] += terms[j];
  }

  // Leaves a promise for the last device to keep. Returns false if that device has already come.
  bool sleep(const ffi::Promise& promise) {
    std::lock_guard lock(mutex_);
    if (complete_) return false;
    sleepers_.push_back(promise);
    return true;
  }

  std::vector<ffi::Promise> take_sleepers() {
    std::lock_guard lock(mutex_);
    return std::move(sleepers_);
  }

  std::vector<std::vector<Buffer>> buffers_;  // By device, and then by array.
  size_t joined_ = 0;
  std::vector<Chunk> chunks_;
  std::atomic<bool> complete_ = false;
  std::atomic<size_t> next_chunk_ = 0, summed_ = 0;
  std::mutex mutex_;
  std::vector<ffi::Promise> sleepers_;
};

// XLA makes one of these for each place in a program that calls the kernel, and gives the same one
// to every device. It holds the sums that still lack a device, by execution and group of devices.
struct CallSite {
  static inline ffi::TypeId id = {};
  std::mutex mutex;
  std::map<std::pair<int64_t, Index>, std::shared_ptr<Reduction>> open;
};

inline ffi::ErrorOr<std::unique_ptr<CallSite>> make_call_site(ffi::Dictionary) {
  return std::make_unique<CallSite>();
}

// Inputs: the device's group, its index in that group, and the arrays. Outputs: the group's sums.
inline ffi::Future all_reduce(CallSite* site, ffi::RunId run, ffi::ThreadPool pool,
                              ffi::Buffer<ffi::S32> group, ffi::Buffer<ffi::S32> device,
                              ffi::RemainingArgs args, ffi::RemainingRets results,
                              int64_t devices) {
  std::vector<Reduction::Buffer> buffers;
  for (size_t i = 0; i < args.size(); ++i) {
    auto input = *args.get<ffi::AnyBuffer>(i);
    auto output = *results.get<ffi::AnyBuffer>(i);
    buffers.push_back({input.untyped_data(), output->untyped_data(), Index(input.element_count()),
                       input.element_type() == ffi::F32});
  }

  std::shared_ptr<Reduction> reduction;
  {
    std::lock_guard lock(site->mutex);
    auto place = site->open.try_emplace({run.run_id, *group.typed_data()}).first;
    if (!place->second) place->second = std::make_shared<Reduction>(devices);
    reduction = place->second;
    if (reduction->join(*device.typed_data(), std::move(buffers))) site->open.erase(place);
  }
  return reduction->wait(pool);
}

}  // namespace covey
