// Bilinear resizing of NHWC images.
//
// Operands: input, a Sample for each output row, a Sample for each output column, output.
#pragma once

#include "cpu/parameters.h"
#include "cpu/simd.h"

namespace tfrt::cpu {
namespace {

struct Sample {
  int32_t before, after;
  float fraction;
};

void Resize(const ResizeParameters& p, void* const* operands, const Threads& threads) {
  const auto *rows = static_cast<const Sample*>(operands[1]), *columns = static_cast<const Sample*>(operands[2]);
  const int64_t channels = p.channels, line = p.width * channels;
  ParallelRanges(threads, p.batch * p.new_height, p.task_rows, [&](int64_t first, int64_t last) {
    for (int64_t row = first; row < last; ++row) {
      const Sample y = rows[row % p.new_height];
      const float* image = static_cast<const float*>(operands[0]) + row / p.new_height * p.height * line;
      const float *above = image + y.before * line, *below = image + y.after * line;
      float* to = static_cast<float*>(operands[3]) + row * p.new_width * channels;
      for (int64_t column = 0; column < p.new_width; ++column, to += channels) {
        const Sample x = columns[column];
        const auto blend = [&](int64_t c, auto load) {
          const int64_t left = x.before * channels + c, right = x.after * channels + c;
          const auto upper = load(above + left) + (load(above + right) - load(above + left)) * x.fraction;
          const auto lower = load(below + left) + (load(below + right) - load(below + left)) * x.fraction;
          return upper + (lower - upper) * y.fraction;
        };
        int64_t c = 0;
        for (; c + kLanes <= channels; c += kLanes) Store(to + c, blend(c, [](const float* at) { return Load(at); }));
        for (; c < channels; ++c) to[c] = blend(c, [](const float* at) { return *at; });
      }
    }
  });
}

}  // namespace
}  // namespace tfrt::cpu
