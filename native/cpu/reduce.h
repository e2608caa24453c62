// Reductions over the middle axis of [outer, length, inner], and softmax over rows. Operands: input, output.
#pragma once

#include "cpu/math.h"

namespace tfrt::cpu {
namespace {

struct SumOf {
  static constexpr float kIdentity = 0;
  Vec operator()(Vec a, Vec b) const { return a + b; }
};
struct MaximumOf {
  static constexpr float kIdentity = -kInfinity;
  Vec operator()(Vec a, Vec b) const { return Maximum(a, b); }
};
struct MinimumOf {
  static constexpr float kIdentity = kInfinity;
  Vec operator()(Vec a, Vec b) const { return Minimum(a, b); }
};

// Combines `count` vectors that lie `stride` apart. Halving keeps the error of a long sum logarithmic.
template <class Combine>
Vec ReduceVectors(const float* from, int64_t count, int64_t stride, int64_t lanes) {
  const Combine combine;
  if (count > 128) {
    const int64_t half = count / 8 * 4;
    return combine(ReduceVectors<Combine>(from, half, stride, lanes),
                   ReduceVectors<Combine>(from + half * stride, count - half, stride, lanes));
  }
  Vec partial[4];
  for (Vec& value : partial) value = Splat(Combine::kIdentity);
  int64_t i = 0;
  for (; i + 4 <= count; i += 4) {
    TFRT_UNROLL for (int j = 0; j < 4; ++j) partial[j] = combine(partial[j], LoadSome(from + (i + j) * stride, lanes));
  }
  for (; i < count; ++i) partial[0] = combine(partial[0], LoadSome(from + i * stride, lanes));
  return combine(combine(partial[0], partial[1]), combine(partial[2], partial[3]));
}

template <class Combine>
float ReduceRow(const float* row, int64_t length) {
  const int64_t whole = length / kLanes;
  Vec partial = ReduceVectors<Combine>(row, whole, kLanes, kLanes);
  if (length % kLanes)
    partial = Combine()(partial, LoadSome(row + whole * kLanes, length % kLanes, Combine::kIdentity));
  return FoldLanes(partial, Combine());
}

// An item is one row if `inner` is 1, and otherwise one vector of columns.
template <class Combine>
void ReduceWith(const ReduceParameters& p, const float* input, float* output, const Threads& threads) {
  const float divisor = static_cast<float>(p.divisor);
  const int64_t vectors = CeilDiv(p.inner, kLanes);
  ParallelRanges(threads, p.outer * vectors, p.task_items, [&](int64_t first, int64_t last) {
    for (int64_t item = first; item < last; ++item) {
      if (p.inner == 1) {
        output[item] = ReduceRow<Combine>(input + item * p.length, p.length) / divisor;
        continue;
      }
      const int64_t outer = item / vectors, column = item % vectors * kLanes, lanes = p.inner - column;
      const Vec result = ReduceVectors<Combine>(input + outer * p.length * p.inner + column, p.length, p.inner, lanes);
      StoreSome(output + outer * p.inner + column, result / divisor, lanes);
    }
  });
}

void Reduce(const ReduceParameters& p, void* const* operands, const Threads& threads) {
  const auto reduce = p.opcode == Opcode::kAdd       ? ReduceWith<SumOf>
                      : p.opcode == Opcode::kMaximum ? ReduceWith<MaximumOf>
                                                     : ReduceWith<MinimumOf>;
  reduce(p, static_cast<const float*>(operands[0]), static_cast<float*>(operands[1]), threads);
}

void Softmax(const SoftmaxParameters& p, void* const* operands, const Threads& threads) {
  ParallelRanges(threads, p.rows, p.task_rows, [&](int64_t first, int64_t last) {
    for (int64_t row = first; row < last; ++row) {
      const float* from = static_cast<const float*>(operands[0]) + row * p.length;
      float* to = static_cast<float*>(operands[1]) + row * p.length;
      const auto map = [&](const float* source, auto apply) {
        for (int64_t i = 0; i < p.length; i += kLanes)
          StoreSome(to + i, apply(LoadSome(source + i, p.length - i)), p.length - i);
      };
      const float largest = ReduceRow<MaximumOf>(from, p.length);
      map(from, [&](Vec x) { return Exp(x - largest); });
      const float sum = ReduceRow<SumOf>(to, p.length);
      if (p.logarithm) {
        const Vec log_sum = Log(Splat(sum));
        map(from, [&](Vec x) { return x - largest - log_sum; });
      } else {
        map(to, [scale = 1 / sum](Vec x) { return x * scale; });
      }
    }
  });
}

}  // namespace
}  // namespace tfrt::cpu
