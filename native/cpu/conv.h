// Convolution and GEMM as one primitive: output rows are pixels, and each filter tap contributes `depth` contiguous
// input floats, read in place through a table of row pointers. A matrix product is the case of one tap.
//
// Operands: input, packed weights, bias or null, residual or null, `depth` zeros or null, output.
// Weights are [group][panel][tap][depth][kPanelColumns]; the bias is padded to whole panels.
#pragma once

#include "cpu/math.h"

namespace tfrt::cpu {
namespace {

// Six rows of these, the weights and one broadcast fill the register file.
constexpr int kPanelVectors = kLanes == 16 ? 4 : 2;
constexpr int kPanelColumns = kPanelVectors * kLanes;

struct Tile {
  const float* const* rows;  // [tap][kTileRows]
  int64_t taps, first_k, last_k;
  const float* weights;
  const char* prefetch;  // moves on by prefetch_step every four k
  int64_t prefetch_step;
  const float* start;  // what the sums begin from: the bias (stride 0), the previous block's sums, or null
  int64_t start_stride;
  const float* residual;
  const Unary* activation;  // null until the last block
  float* output;
  int64_t output_stride, columns;
};

// The epilogue of a tile that ends inside a vector, or whose activation is more than a clamp.
[[gnu::noinline]] void FinishTileSlowly(const Tile& tile, float* sums, int rows, int width) {
  const auto each_vector = [&](auto visit) {
    for (int row = 0; row < rows; ++row) {
      for (int column = 0; column < width; column += kLanes) visit(row, column, sums + row * width + column);
    }
  };
  each_vector([&](int row, int column, float* sum) {
    Vec value = Load(sum);
    if (tile.start) value += LoadSome(tile.start + row * tile.start_stride + column, tile.columns - column);
    if (tile.residual) value += LoadSome(tile.residual + row * tile.output_stride + column, tile.columns - column);
    Store(sum, value);
  });
  if (tile.activation) ApplyUnary(*tile.activation, sums, sums, rows * width);
  each_vector([&](int row, int column, float* sum) {
    StoreSome(tile.output + row * tile.output_stride + column, Load(sum), tile.columns - column);
  });
}

#define TFRT_FOR_TILE TFRT_UNROLL for (int r = 0; r < kRows; ++r) TFRT_UNROLL for (int v = 0; v < kVectors; ++v)

template <int kRows, int kVectors>
TFRT_INLINE void FinishTile(const Tile& tile, Vec (&sums)[kRows][kVectors]) {
  if (tile.columns != kVectors * kLanes || (tile.activation && tile.activation->opcode != Opcode::kClamp)) {
    float spilled[kRows][kVectors * kLanes];
    TFRT_FOR_TILE Store(spilled[r] + v * kLanes, sums[r][v]);
    return FinishTileSlowly(tile, spilled[0], kRows, kVectors * kLanes);
  }
  const int64_t stride = tile.output_stride;
  if (tile.start) TFRT_FOR_TILE sums[r][v] += Load(tile.start + r * tile.start_stride + v * kLanes);
  if (tile.residual) TFRT_FOR_TILE sums[r][v] += Load(tile.residual + r * stride + v * kLanes);
  if (tile.activation) {
    const Vec low = Splat(tile.activation->a), high = Splat(tile.activation->b);
    TFRT_FOR_TILE sums[r][v] = Clamp(sums[r][v], low, high);
  }
  float* const output = tile.output;
  TFRT_FOR_TILE Store(output + r * stride + v * kLanes, sums[r][v]);
}

template <int kRows, int kVectors>
void MultiplyTile(const Tile& tile) {
  // A small tile has too few sums to hide the latency of a multiply-add, so it keeps several sets of them.
  constexpr int kSets = kRows * kVectors <= 2 ? 4 : kRows * kVectors <= 4 ? 2 : 1;
  Vec sums[kSets][kRows][kVectors];
  TFRT_UNROLL for (int set = 0; set < kSets; ++set) TFRT_FOR_TILE sums[set][r][v] = Vec{};

  const float* weights = tile.weights;
  const char* prefetch = tile.prefetch;
  for (int64_t tap = 0; tap < tile.taps; ++tap) {
    const float* rows[kRows];
    TFRT_UNROLL for (int r = 0; r < kRows; ++r) rows[r] = tile.rows[tap * kTileRows + r];
    const auto step = [&](int64_t k, int set) __attribute__((always_inline)) {
      Vec column[kVectors];
      TFRT_UNROLL for (int v = 0; v < kVectors; ++v) column[v] = Load(weights + v * kLanes);
      TFRT_FOR_TILE sums[set][r][v] += Splat(rows[r][k]) * column[v];
      weights += kPanelColumns;
    };
    int64_t k = tile.first_k;
    for (; k + 4 <= tile.last_k; k += 4) {
      TFRT_UNROLL for (int line = 0; line < kPanelColumns * 4; line += 64) __builtin_prefetch(prefetch + line, 0, 2);
      prefetch += tile.prefetch_step;
      TFRT_UNROLL for (int i = 0; i < 4; ++i) step(k + i, i % kSets);
    }
    for (; k < tile.last_k; ++k) step(k, 0);
  }
  TFRT_UNROLL for (int set = 1; set < kSets; ++set) TFRT_FOR_TILE sums[0][r][v] += sums[set][r][v];
  FinishTile<kRows, kVectors>(tile, sums[0]);
}

#undef TFRT_FOR_TILE

using TileFunction = void (*)(const Tile&);

template <int kRows = kTileRows, int kVectors = kPanelVectors>
TileFunction ChooseTile(int64_t rows, int64_t vectors) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return ChooseTile<kRows - 1, kVectors>(rows, vectors);
  }
  if constexpr (kVectors > 1) {
    if (vectors < kVectors) return ChooseTile<kRows, kVectors - 1>(rows, vectors);
  }
  return MultiplyTile<kRows, kVectors>;
}

// One group's share of the operands, and the loops over it.
struct ConvGroup {
  // Fills table[tile][tap][row in tile]. Taps that fall in the padding point at zeros.
  void PointAtRows(int64_t first_row, int64_t count, const float** table) const {
    const Axis &h = p.height, &w = p.width;
    int64_t x = first_row % w.output, y = first_row / w.output % h.output, image = first_row / w.output / h.output;
    for (int64_t row = 0; row < count; ++row) {
      const float** entry = table + row / kTileRows * taps * kTileRows + row % kTileRows;
      for (int64_t i = 0, at_y = y * h.stride - h.padding; i < h.taps; ++i, at_y += h.dilation) {
        const int64_t line = (image * h.input + at_y) * w.input;
        for (int64_t j = 0, at_x = x * w.stride - w.padding; j < w.taps; ++j, at_x += w.dilation, entry += kTileRows) {
          const bool inside = at_y >= 0 && at_y < h.input && at_x >= 0 && at_x < w.input;
          *entry = inside ? input + (line + at_x) * p.pixel_stride : zeros;
        }
      }
      if (++x == w.output && (x = 0, ++y == h.output)) y = 0, ++image;
    }
  }

  // A block of weights stays in the first-level cache while the rows pass it, and meanwhile the next is fetched.
  void MultiplyPanel(int64_t panel, int64_t first_row, int64_t count, const float* const* table) const {
    const int64_t column = panel * kPanelColumns, whole_tiles = count / kTileRows;
    Tile tile;
    tile.weights = weights + column * taps * p.depth;
    tile.output_stride = p.output_stride;
    tile.columns = Min(kPanelColumns, p.columns - column);
    const int64_t vectors = CeilDiv(tile.columns, kLanes);
    const TileFunction whole = ChooseTile(kTileRows, vectors), rest = ChooseTile(count % kTileRows, vectors);

    for (int64_t tap = 0; tap < taps; tap += p.block_taps) {
      tile.taps = Min(p.block_taps, taps - tap);
      for (tile.first_k = 0; tile.first_k < p.depth; tile.first_k = tile.last_k) {
        tile.last_k = Min(p.depth, tile.first_k + p.block_depth);
        const bool is_first = tap == 0 && tile.first_k == 0,
                   is_last = tap + tile.taps == taps && tile.last_k == p.depth;
        const float* next_weights = tile.weights + tile.taps * (tile.last_k - tile.first_k) * kPanelColumns;
        tile.activation = is_last ? &p.activation : nullptr;
        tile.start_stride = is_first ? 0 : p.output_stride;
        for (int64_t index = 0; index * kTileRows < count; ++index) {
          const int64_t offset = (first_row + index * kTileRows) * p.output_stride + column;
          // Four tiles fetch the next block between them, each taking every fourth k.
          const bool fetches = p.prefetch && index < 4;
          tile.prefetch = reinterpret_cast<const char*>(fetches ? next_weights + index * kPanelColumns : tile.weights);
          tile.prefetch_step = fetches ? 4 * kPanelColumns * sizeof(float) : 0;
          tile.rows = table + (index * taps + tap) * kTileRows;
          tile.output = output + offset;
          tile.start = !is_first ? tile.output : bias ? bias + column : nullptr;
          tile.residual = is_last && residual ? residual + offset : nullptr;
          (index < whole_tiles ? whole : rest)(tile);
        }
        tile.weights = next_weights;
      }
    }
  }

  void Multiply(int64_t first_row, int64_t last_row, int64_t first_panel, int64_t last_panel) const {
    const float* table[kMaxRowPointers];
    for (int64_t row = first_row; row < last_row; row += p.block_rows) {
      const int64_t count = Min(p.block_rows, last_row - row);
      PointAtRows(row, count, table);
      for (int64_t panel = first_panel; panel < last_panel; ++panel) MultiplyPanel(panel, row, count, table);
    }
  }

  const ConvParameters& p;
  const int64_t taps;
  const float *input, *weights, *bias, *residual, *zeros;
  float* output;
};

void Conv(const ConvParameters& p, void* const* operands, const Threads& threads) {
  const int64_t rows = p.batch * p.height.output * p.width.output, panels = CeilDiv(p.columns, kPanelColumns);
  const int64_t row_tasks = CeilDiv(rows, p.task_rows), panel_tasks = CeilDiv(panels, p.task_panels);
  ParallelFor(threads, p.groups * row_tasks * panel_tasks, [&](int64_t task) {
    const int64_t index = task / (row_tasks * panel_tasks), within = task % (row_tasks * panel_tasks);
    const auto operand = [&](int which, int64_t stride) {
      return operands[which] ? static_cast<float*>(operands[which]) + index * stride : nullptr;
    };
    const ConvGroup group{p,
                          p.height.taps * p.width.taps,
                          operand(0, p.group_input_stride),
                          operand(1, p.group_weight_stride),
                          operand(2, panels * kPanelColumns),
                          operand(3, p.group_output_stride),
                          operand(4, 0),
                          operand(5, p.group_output_stride)};
    const int64_t row = (p.rows_outermost ? within / panel_tasks : within % row_tasks) * p.task_rows;
    const int64_t panel = (p.rows_outermost ? within % panel_tasks : within / row_tasks) * p.task_panels;
    group.Multiply(row, Min(rows, row + p.task_rows), panel, Min(panels, panel + p.task_panels));
  });
}

}  // namespace
}  // namespace tfrt::cpu
