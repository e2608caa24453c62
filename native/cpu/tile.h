// The inner loop of every matrix product: a few rows times one panel of packed weights, summed in registers.
#pragma once

#include "cpu/math.h"

namespace tfrt::cpu {
namespace {

// Six rows of these, the weights and one broadcast fill the register file.
constexpr int kPanelVectors = kLanes == 16 ? 4 : 2;
constexpr int kPanelColumns = kPanelVectors * kLanes;

struct Tile {
  // Four tiles fetch the next block of weights between them, each taking every fourth k.
  void Fetch(int64_t index, const float* next) {
    const bool fetches = next && index < 4;
    prefetch = reinterpret_cast<const char*>(fetches ? next + index * kPanelColumns : weights);
    prefetch_step = fetches ? 4 * kPanelColumns * sizeof(float) : 0;
  }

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

#define TFRT_FOR_TILE TFRT_UNROLL for (int r = 0; r < kRows; ++r) TFRT_UNROLL for (int v = 0; v < kVectors; ++v)

// `last_lanes` of the last vector of each row are part of the output.
template <int kRows, int kVectors>
TFRT_INLINE void FinishTile(const Tile& tile, Vec (&sums)[kRows][kVectors], int64_t last_lanes) {
  const auto lanes = [=](int v) { return v + 1 < kVectors ? kLanes : last_lanes; };
  const int64_t stride = tile.output_stride;
  if (tile.start) TFRT_FOR_TILE sums[r][v] += LoadSome(tile.start + r * tile.start_stride + v * kLanes, lanes(v));
  if (tile.residual) TFRT_FOR_TILE sums[r][v] += LoadSome(tile.residual + r * stride + v * kLanes, lanes(v));
  if (tile.activation && tile.activation->opcode == Opcode::kClamp) {
    const Vec low = Splat(tile.activation->a), high = Splat(tile.activation->b);
    TFRT_FOR_TILE sums[r][v] = Clamp(sums[r][v], low, high);
  } else if (tile.activation) {
    alignas(64) float spilled[kRows * kVectors * kLanes];
    TFRT_FOR_TILE Store(spilled + (r * kVectors + v) * kLanes, sums[r][v]);
    ApplyUnary(*tile.activation, spilled, spilled, kRows * kVectors * kLanes);
    TFRT_FOR_TILE sums[r][v] = Load(spilled + (r * kVectors + v) * kLanes);
  }
  float* const output = tile.output;
  TFRT_FOR_TILE StoreSome(output + r * stride + v * kLanes, sums[r][v], lanes(v));
}

template <int kRows, int kVectors>
void MultiplyTile(const Tile& tile) {
  // A small tile has too few sums to hide the latency of a multiply-add, so it keeps several sets of them.
  constexpr int kSets = kRows * kVectors <= 2 ? 4 : kRows * kVectors <= (kLanes == 16 ? 6 : 4) ? 2 : 1;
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
  if (tile.columns == kVectors * kLanes) return FinishTile<kRows, kVectors>(tile, sums[0], kLanes);
  FinishTile<kRows, kVectors>(tile, sums[0], tile.columns % kLanes);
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

// The product of `count` rows and one whole panel, with no epilogue. It fetches `next_panel` meanwhile, if given.
void MultiplyRows(const float* rows, int64_t row_stride, int64_t count, int64_t depth, const float* panel,
                  int64_t columns, float* output, int64_t output_stride, const float* next_panel = nullptr) {
  const float* table[kTileRows];
  Tile tile{table, 1, 0, depth, panel, nullptr, 0, nullptr, 0, nullptr, nullptr, nullptr, output_stride, columns};
  const int64_t tiles = Max(CeilDiv(count, kTileRows), next_panel ? Min(count / 4, 4) : 0);
  for (int64_t index = 0, row = 0; index < tiles; ++index) {
    const int64_t height = (count - row) / (tiles - index);
    for (int64_t r = 0; r < height; ++r) table[r] = rows + (row + r) * row_stride;
    tile.Fetch(index, next_panel);
    tile.output = output + row * output_stride;
    ChooseTile(height, CeilDiv(columns, kLanes))(tile);
    row += height;
  }
}

}  // namespace
}  // namespace tfrt::cpu
