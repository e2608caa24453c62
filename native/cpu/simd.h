// Vectors of TFRT_LANES floats. This and the primitives' headers are compiled once for each instruction set, by
// primitives.cc, so everything in them has internal linkage and uses no templates of the standard library.
#pragma once

#include "cpu/primitive.h"

namespace tfrt::cpu {
namespace {

constexpr int kLanes = TFRT_LANES;
constexpr float kInfinity = __builtin_inff();

using Vec = float __attribute__((vector_size(4 * kLanes)));
using IntVec = int32_t __attribute__((vector_size(4 * kLanes)));
using UnalignedVec = float __attribute__((vector_size(4 * kLanes), aligned(4)));

#define TFRT_INLINE [[gnu::always_inline]] inline
#define TFRT_UNROLL _Pragma("GCC unroll 16")

TFRT_INLINE Vec Splat(float value) { return value - Vec{}; }
TFRT_INLINE Vec Load(const float* from) { return *reinterpret_cast<const UnalignedVec*>(from); }
TFRT_INLINE void Store(float* to, Vec value) { *reinterpret_cast<UnalignedVec*>(to) = value; }

// These touch only the first `count` floats.
TFRT_INLINE Vec LoadSome(const float* from, int64_t count, float rest = 0) {
  if (count >= kLanes) return Load(from);
  float lanes[kLanes];
  for (int i = 0; i < kLanes; ++i) lanes[i] = i < count ? from[i] : rest;
  return Load(lanes);
}
TFRT_INLINE void StoreSome(float* to, Vec value, int64_t count) {
  if (count >= kLanes) return Store(to, value);
  for (int i = 0; i < kLanes; ++i) {
    if (i < count) to[i] = value[i];
  }
}

TFRT_INLINE IntVec Bits(Vec value) { return reinterpret_cast<IntVec>(value); }
TFRT_INLINE Vec FromBits(IntVec bits) { return reinterpret_cast<Vec>(bits); }
TFRT_INLINE Vec Abs(Vec value) { return FromBits(Bits(value) & 0x7FFFFFFF); }
TFRT_INLINE Vec WithSignOf(Vec magnitude, Vec sign) { return FromBits(Bits(magnitude) | (Bits(sign) & ~0x7FFFFFFF)); }

// A NaN in `value` passes through; the bounds are never NaN.
TFRT_INLINE Vec AtLeast(Vec value, Vec low) { return low > value ? low : value; }
TFRT_INLINE Vec AtMost(Vec value, Vec high) { return high < value ? high : value; }
TFRT_INLINE Vec Clamp(Vec value, Vec low, Vec high) { return AtMost(AtLeast(value, low), high); }

// A NaN on either side passes through.
TFRT_INLINE Vec Maximum(Vec a, Vec b) { return b != b ? b : AtLeast(a, b); }
TFRT_INLINE Vec Minimum(Vec a, Vec b) { return b != b ? b : AtMost(a, b); }

template <class Combine>
TFRT_INLINE float FoldLanes(Vec value, Combine combine) {
  TFRT_UNROLL for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    Vec other;
    TFRT_UNROLL for (int i = 0; i < kLanes; ++i) other[i] = value[i ^ distance];
    value = combine(value, other);
  }
  return value[0];
}

TFRT_INLINE int64_t Min(int64_t a, int64_t b) { return a < b ? a : b; }
TFRT_INLINE int64_t Max(int64_t a, int64_t b) { return a < b ? b : a; }
TFRT_INLINE int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }

template <class Body>
void ParallelFor(const Threads& threads, int64_t count, const Body& body) {
  const auto run = [](const void* context, int64_t index) { (*static_cast<const Body*>(context))(index); };
  RunLoop(threads, count, run, &body);
}

// Calls body(first, last) on consecutive ranges of at most `grain` items.
template <class Body>
void ParallelRanges(const Threads& threads, int64_t count, int64_t grain, const Body& body) {
  ParallelFor(threads, CeilDiv(count, grain),
              [&](int64_t task) { body(task * grain, Min(count, (task + 1) * grain)); });
}

}  // namespace
}  // namespace tfrt::cpu
