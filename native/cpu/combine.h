// The arithmetic of an all-reduce: several arrays become one, element by element and always from left to right.
//
// Operands: the sources, then the output. The loops are plain, for the compiler to vectorise.
#pragma once

#include "cpu/parameters.h"
#include "cpu/simd.h"

namespace tfrt::cpu {
namespace {

// How an element type is stored, and in which type it is combined.
template <class StoredType, class WideType = StoredType>
struct Plain {
  using Stored = StoredType;
  using Wide = WideType;
  static Wide Widen(Stored value) { return value; }
  static Stored Narrow(Wide value) { return static_cast<Stored>(value); }
};

TFRT_INLINE uint32_t BitsOf(float value) { return __builtin_bit_cast(uint32_t, value); }
TFRT_INLINE float FloatOf(uint32_t bits) { return __builtin_bit_cast(float, bits); }

struct Bfloat16 : Plain<uint16_t, float> {
  static float Widen(uint16_t bits) { return FloatOf(uint32_t{bits} << 16); }
  static uint16_t Narrow(float value) {
    const uint32_t bits = BitsOf(value);
    return (value != value ? bits | 0x400000 : bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
  }
};

struct Float16 : Plain<uint16_t, float> {
  static float Widen(uint16_t bits) {
    const uint32_t magnitude = bits & 0x7FFF, rebased = (magnitude << 13) + (112 << 23);
    const uint32_t subnormal = BitsOf(static_cast<int32_t>(magnitude) * 0x1p-24f);
    const uint32_t wide = magnitude < 0x400 ? subnormal : magnitude < 0x7C00 ? rebased : rebased | 0x7F800000;
    return FloatOf(wide | uint32_t(bits & 0x8000) << 16);
  }
  static uint16_t Narrow(float value) {
    const uint32_t magnitude = BitsOf(value) & 0x7FFFFFFF;
    // Adding one half leaves units of 2^-24 in the low bits, rounded to even.
    const uint32_t subnormal = BitsOf(FloatOf(magnitude) + 0.5f) - BitsOf(0.5f);
    const uint32_t normal = (magnitude - (112 << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13;
    const uint32_t beyond = magnitude > 0x7F800000 ? 0x7E00 : 0x7C00;
    const uint32_t narrow = magnitude < BitsOf(0x1p-14f) ? subnormal : magnitude < BitsOf(0x1p16f) ? normal : beyond;
    return narrow | (BitsOf(value) >> 16 & 0x8000);
  }
};

template <class Type, class Operation>
void CombineWith(const CombineParameters& p, void* const* operands, Operation apply) {
  using Stored = typename Type::Stored;
  using Wide = typename Type::Wide;
  constexpr int64_t kRun = 1024;
  const int64_t last = p.sources - 1;
  const Wide divisor = static_cast<Wide>(p.divisor);
  for (int64_t at = 0; at < p.count; at += kRun) {
    const int64_t count = Min(kRun, p.count - at);
    const auto source = [&](int64_t index) { return static_cast<const Stored*>(operands[index]) + at; };
    const Stored* __restrict first = source(0), * __restrict final = source(last);
    Stored* __restrict output = static_cast<Stored*>(operands[p.sources]) + at;
    if (last == 1 && p.divisor == 1) {
      for (int64_t i = 0; i < count; ++i) output[i] = Type::Narrow(apply(Type::Widen(first[i]), Type::Widen(final[i])));
      continue;
    }
    Wide totals[kRun];
    for (int64_t i = 0; i < count; ++i) totals[i] = Type::Widen(first[i]);
    for (int64_t index = 1; index <= last; ++index) {
      const Stored* __restrict next = source(index);
      for (int64_t i = 0; i < count; ++i) totals[i] = apply(totals[i], Type::Widen(next[i]));
    }
    for (int64_t i = 0; i < count && p.divisor != 1; ++i) totals[i] /= divisor;
    for (int64_t i = 0; i < count; ++i) output[i] = Type::Narrow(totals[i]);
  }
}

template <class Type>
void CombineAs(const CombineParameters& p, void* const* operands) {
  using Wide = typename Type::Wide;
  if (p.opcode == Opcode::kAdd) return CombineWith<Type>(p, operands, [](Wide a, Wide b) { return a + b; });
  if (p.opcode == Opcode::kMaximum) {
    return CombineWith<Type>(p, operands, [](Wide a, Wide b) { return (b > a) | (b != b) ? b : a; });
  }
  CombineWith<Type>(p, operands, [](Wide a, Wide b) { return (b < a) | (b != b) ? b : a; });
}

void Combine(const CombineParameters& p, void* const* operands, const Threads&) {
  // Integers wrap, except on the way to a mean.
  const bool is_mean = p.divisor != 1;
  const auto combine =
      p.dtype == kFloat32Code    ? CombineAs<Plain<float>>
      : p.dtype == kFloat64Code  ? CombineAs<Plain<double>>
      : p.dtype == kFloat16Code  ? CombineAs<Float16>
      : p.dtype == kBfloat16Code ? CombineAs<Bfloat16>
      : p.dtype == kInt64Code    ? (is_mean ? CombineAs<Plain<int64_t, __int128>> : CombineAs<Plain<int64_t>>)
      : p.dtype == kInt32Code    ? (is_mean ? CombineAs<Plain<int32_t, int64_t>> : CombineAs<Plain<int32_t>>)
                                 : (is_mean ? CombineAs<Plain<uint32_t, int64_t>> : CombineAs<Plain<uint32_t>>);
  combine(p, operands);
}

}  // namespace
}  // namespace tfrt::cpu
