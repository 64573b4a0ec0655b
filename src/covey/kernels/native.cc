// The library's entry points. This file compiles the kernels once for each instruction set, and
// passes XLA's buffers to the variant that library.py asks for. The kernels rely on XLA to flush
// denormal numbers to zero in its threads.

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "buffers.h"
#include "xla/ffi/api/ffi.h"

#define COVEY_INLINE inline __attribute__((always_inline))
#define COVEY_LAMBDA __attribute__((always_inline))
#define COVEY_PRAGMA(text) _Pragma(#text)
#define COVEY_UNROLL COVEY_PRAGMA(GCC unroll 8)

// With COVEY_EMULATE, wide vectors are built from baseline instructions, so that any x86 machine
// can test every variant.
#if defined(COVEY_EMULATE)
#define COVEY_SUPPORTS(feature) true
#define COVEY_BEGIN_TARGET(features)
#define COVEY_END_TARGET
#elif defined(__clang__)
#define COVEY_SUPPORTS __builtin_cpu_supports
#define COVEY_BEGIN_TARGET(features) \
  COVEY_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define COVEY_END_TARGET COVEY_PRAGMA(clang attribute pop)
#else
#define COVEY_SUPPORTS __builtin_cpu_supports
#define COVEY_BEGIN_TARGET(features) \
  COVEY_PRAGMA(GCC push_options) COVEY_PRAGMA(GCC target(features))
#define COVEY_END_TARGET COVEY_PRAGMA(GCC pop_options)
#endif

// A tile is two vectors wide where there are 16 vector registers, and four where there are 32.
#if defined(__x86_64__)
COVEY_BEGIN_TARGET("avx512f,avx2,fma")
namespace covey::avx512 {
constexpr int kLanes = 16, kTileVectors = 4;
constexpr bool kBfloat16 = false;
#include "layers.h"
}  // namespace covey::avx512

namespace covey::avx512_bfloat16 {
constexpr int kLanes = 16, kTileVectors = 4;
constexpr bool kBfloat16 = true;
#include "layers.h"
}  // namespace covey::avx512_bfloat16
COVEY_END_TARGET

COVEY_BEGIN_TARGET("avx2,fma")
namespace covey::avx2 {
constexpr int kLanes = 8, kTileVectors = 2;
constexpr bool kBfloat16 = false;
#include "layers.h"
}  // namespace covey::avx2
COVEY_END_TARGET
#endif

namespace covey::baseline {
#if defined(__aarch64__)
constexpr int kLanes = 4, kTileVectors = 4;
#else
constexpr int kLanes = 4, kTileVectors = 2;
#endif
constexpr bool kBfloat16 = false;
#include "layers.h"
}  // namespace covey::baseline

#include "all_reduce.h"

namespace covey {
namespace {

struct Variant {
  const char* name;
  Kernel (*find)(std::string_view);
};

#if defined(__x86_64__)
bool has_bfloat16() {
#if defined(COVEY_EMULATE)
  return true;
#else
  unsigned a = 0, b, c, d;  // Older compilers cannot ask for AVX512-BF16 by name.
  return COVEY_SUPPORTS("avx512f") && __get_cpuid_count(7, 1, &a, &b, &c, &d) && (a >> 5 & 1);
#endif
}
#endif

// The float32 variants that this CPU can run, fastest first, and then any bfloat16 variant.
const std::vector<Variant> kVariants = [] {
  std::vector<Variant> variants;
#if defined(__x86_64__)
  __builtin_cpu_init();
  if (COVEY_SUPPORTS("avx512f")) variants.push_back({"avx512", avx512::find_kernel});
  if (COVEY_SUPPORTS("avx2") && COVEY_SUPPORTS("fma"))
    variants.push_back({"avx2", avx2::find_kernel});
  variants.push_back({"sse2", baseline::find_kernel});
  if (has_bfloat16()) variants.push_back({"bfloat16", avx512_bfloat16::find_kernel});
#elif defined(__aarch64__)
  variants.push_back({"neon", baseline::find_kernel});
#else
  variants.push_back({"generic", baseline::find_kernel});
#endif
  return variants;
}();

// Returns one batch entry of a buffer. vmap puts the same number of leading axes on every buffer.
// Such an axis has size 1 if the argument is shared along it.
Array entry(const ffi::AnyBuffer& buffer, const Index* batch, Index axes, Index index) {
  const Index* shape = buffer.dimensions().begin();
  Index stride = buffer.size_bytes(), offset = 0;
  if (stride == 0) return {nullptr, shape + axes};
  for (Index axis = 0; axis < axes; ++axis) stride /= shape[axis];
  for (Index axis = axes - 1; axis >= 0; --axis) {
    offset += index % shape[axis] * stride;
    stride *= shape[axis];
    index /= batch[axis];
  }
  return {static_cast<char*>(buffer.untyped_data()) + offset, shape + axes};
}

// Runs a kernel once for each batch entry. `rank` is the number of axes that the first result has
// without vmap. fused.py has already checked the shapes and dtypes.
ffi::Error run(ffi::RemainingArgs args, ffi::RemainingRets results, std::string_view name,
               int64_t variant, int64_t rank) {
  thread_local std::vector<Array> in, out;
  in.resize(args.size());
  out.resize(results.size());
  Kernel kernel = size_t(variant) < kVariants.size() ? kVariants[variant].find(name) : nullptr;
  if (!kernel)
    return ffi::Error::InvalidArgument("covey's compiled kernels are out of date: reinstall it");

  auto batch = (*results.get<ffi::AnyBuffer>(0))->dimensions();
  Index axes = batch.size() - rank, entries = 1;
  for (Index axis = 0; axis < axes; ++axis) entries *= batch[axis];
  for (Index index = 0; index < entries; ++index) {
    for (size_t i = 0; i < args.size(); ++i)
      in[i] = entry(*args.get<ffi::AnyBuffer>(i), batch.begin(), axes, index);
    for (size_t i = 0; i < results.size(); ++i)
      out[i] = entry(**results.get<ffi::AnyBuffer>(i), batch.begin(), axes, index);
    kernel(in.data(), out.data());
  }
  return ffi::Error::Success();
}

}  // namespace
}  // namespace covey

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(covey_kernel, covey::run,
                              xla::ffi::Ffi::Bind()
                                  .RemainingArgs()
                                  .RemainingRets()
                                  .Attr<std::string_view>("kernel")
                                  .Attr<int64_t>("variant")
                                  .Attr<int64_t>("rank"));

XLA_FFI_DEFINE_HANDLER_SYMBOL(covey_make_call_site, covey::make_call_site,
                              xla::ffi::Ffi::BindInstantiate().Attrs());

XLA_FFI_DEFINE_HANDLER_SYMBOL(covey_all_reduce, covey::all_reduce,
                              xla::ffi::Ffi::Bind()
                                  .Ctx<xla::ffi::State<covey::CallSite>>()
                                  .Ctx<xla::ffi::RunId>()
                                  .Ctx<xla::ffi::ThreadPool>()
                                  .Arg<xla::ffi::Buffer<xla::ffi::S32>>()
                                  .Arg<xla::ffi::Buffer<xla::ffi::S32>>()
                                  .RemainingArgs()
                                  .RemainingRets()
                                  .Attr<int64_t>("devices"));

// XLA needs these two in order to keep a `CallSite`.
extern "C" void* covey_call_site_id() { return &covey::CallSite::id; }

extern "C" const void* covey_call_site_info() {
  static constexpr auto kInfo = xla::ffi::MakeTypeInfo<covey::CallSite>();
  return &kInfo;
}

// Returns the name of a variant, or null if `index` is past the last variant.
extern "C" const char* covey_variant(int index) {
  return size_t(index) < covey::kVariants.size() ? covey::kVariants[index].name : nullptr;
}

#pragma GCC visibility pop
