// Depthwise convolution with the usual widths and strides, a run of pixels at a time, so that each vector of the input
// is loaded once for all the taps of a row. window.h does the rest.
//
// Operands: input, weights [tap][channel], bias or null, residual or null, `channels` zeros, output.
#pragma once

#include "cpu/math.h"

namespace tfrt::cpu {
namespace {

template <int kTaps, int kStride>
struct DepthwiseRun {
  static constexpr int kPixels = 7, kSpan = (kPixels - 1) * kStride + kTaps;

  TFRT_INLINE void Channels(int64_t channel, int64_t lanes) const {
    Vec sums[kPixels];
    TFRT_UNROLL for (Vec& sum : sums) sum = bias ? LoadSome(bias + channel, lanes) : Vec{};
    for (int64_t i = 0; i < row_count; ++i) {
      Vec taps[kTaps];
      TFRT_UNROLL for (int j = 0; j < kTaps; ++j) taps[j] =
          LoadSome(weights + (i * kTaps + j) * channels + channel, lanes);
      _Pragma("GCC unroll 19") for (int at = 0; at < kSpan; ++at) {
        Vec value = LoadSome(pixels[i][at] + channel, lanes);
        KeepInRegister(value);
        TFRT_UNROLL for (int j = 0; j < kTaps; ++j) {
          if (at >= j && (at - j) % kStride == 0 && (at - j) / kStride < kPixels)
            sums[(at - j) / kStride] += value * taps[j];
        }
      }
    }
    TFRT_UNROLL for (int x = 0; x < kPixels; ++x) {
      if (x >= count) break;
      if (residual) sums[x] += LoadSome(residual + x * channels + channel, lanes);
      StoreSome(output + x * channels + channel, Clamp(sums[x], low, high), lanes);
    }
  }

  const float* const (*pixels)[kSpan];
  int64_t row_count, channels, count;
  const float *weights, *bias, *residual;
  float* output;
  Vec low, high;
};

template <int kTaps, int kStride>
[[gnu::noinline]] void DepthwiseRow(const WindowParameters& p, void* const* operands, int64_t row) {
  using Run = DepthwiseRun<kTaps, kStride>;
  const auto operand = [&](int which) { return static_cast<float*>(operands[which]); };
  const bool clamps = p.activation.opcode == Opcode::kClamp;
  const int64_t channels = p.channels, top = row % p.height.output * p.height.stride - p.height.padding;
  const int64_t first = Max(0, -top), row_count = Min(p.height.taps, p.height.input - top) - first;
  const int64_t first_line = row / p.height.output * p.height.input + top + first;
  const float* pixels[kMaxRunTaps][Run::kSpan];
  for (int64_t x = 0; x < p.width.output; x += Run::kPixels) {
    const int64_t left = x * kStride - p.width.padding, at = (row * p.width.output + x) * channels;
    for (int64_t i = 0; i < row_count; ++i) {
      for (int64_t j = 0; j < Run::kSpan; ++j) {
        const bool inside = left + j >= 0 && left + j < p.width.input;
        pixels[i][j] = inside ? operand(0) + ((first_line + i) * p.width.input + left + j) * channels : operand(4);
      }
    }
    const Run run{pixels,
                  row_count,
                  channels,
                  Min(Run::kPixels, p.width.output - x),
                  operand(1) + first * kTaps * channels,
                  operand(2),
                  operand(3) ? operand(3) + at : nullptr,
                  operand(5) + at,
                  Splat(clamps ? p.activation.a : -kInfinity),
                  Splat(clamps ? p.activation.b : kInfinity)};
    int64_t channel = 0;
    for (; channel + kLanes <= channels; channel += kLanes) run.Channels(channel, kLanes);
    if (channel < channels) run.Channels(channel, channels - channel);
    if (!clamps) ApplyUnary(p.activation, run.output, run.output, run.count * channels);
  }
}

void DepthwiseRuns(const WindowParameters& p, void* const* operands, const Threads& threads) {
  constexpr decltype(&DepthwiseRow<3, 1>) kRows[3][2] = {{DepthwiseRow<3, 1>, DepthwiseRow<3, 2>},
                                                         {DepthwiseRow<5, 1>, DepthwiseRow<5, 2>},
                                                         {DepthwiseRow<7, 1>, DepthwiseRow<7, 2>}};
  ParallelRanges(threads, p.batch * p.height.output, p.task_rows, [&](int64_t first, int64_t last) {
    for (int64_t row = first; row < last; ++row) kRows[p.width.taps / 2 - 1][p.width.stride - 1](p, operands, row);
  });
}

}  // namespace
}  // namespace tfrt::cpu
