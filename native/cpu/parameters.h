// The parameter blocks that planners fill in. tfrt/backends/cpu/parameters.py mirrors them and says what each field
// means. Sizes and strides count elements.
#pragma once

#include <cstdint>

#include "host/dtype_codes.h"

namespace tfrt::cpu {

constexpr int kMaxRank = 8, kMaxInputs = 12, kMaxInstructions = 32, kMaxRegisters = 24;
constexpr int kTileRows = 6, kMaxRowPointers = 4096, kMaxBlock = 1280, kMaxRunTaps = 7, kMaxWinogradTiles = 32;
constexpr int kMaxAttentionRows = 24;

enum class Opcode : int64_t {
  kClamp,
  kLeakyRelu,
  kElu,
  kNegate,
  kAbs,
  kSquare,
  kSqrt,
  kRsqrt,
  kReciprocal,
  kExp,
  kLog,
  kSigmoid,
  kSwish,
  kTanh,
  kErf,
  kErfc,
  kCube,
  kGelu,
  kTanhGelu,
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kMaximum,
  kMinimum,
  kSquaredDifference,
  kRowSum,
  kRowMaximum,
  kSpread,
};

struct Unary {
  Opcode opcode;
  float a, b;
};

struct Axis {
  int64_t input, output, taps, stride, dilation, padding;
};

struct ConvParameters {
  int64_t batch;
  Axis height, width;
  int64_t pixel_stride, depth, columns, output_stride;
  int64_t groups, group_input_stride, group_weight_stride, group_output_stride;
  int64_t block_rows, block_taps, block_depth, task_rows, task_panels, rows_outermost, prefetch;
  Unary activation;
};

struct Scratch {
  int64_t slots, size;
};

struct WinogradParameters {
  int64_t batch;
  Axis height, width;
  int64_t depth, columns, point_stride, block_depth, blocks, parts, prefetch;
  Scratch scratch;
  Unary activation;
};

struct AttentionParameters {
  int64_t outer, heads, queries, keys, depth, columns;
  int64_t query_strides[3], key_strides[3], value_strides[3], mask_strides[3], output_strides[3];
  int64_t mask_selects, parts, block_rows, score_stride;
  Scratch scratch;
  float scale, fill;
};

struct WindowParameters {
  int64_t batch;
  Axis height, width;
  int64_t channels, task_rows;
  Unary activation;
};

struct BandsParameters {
  ConvParameters before;
  WindowParameters window;
  ConvParameters after;
  int64_t bands;
  Scratch scratch;
};

struct Instruction {
  Unary function;
  int64_t result, left, right, per_row;
};

struct ElementwiseParameters {
  int64_t rank, shape[kMaxRank];
  int64_t input_count, strides[kMaxInputs][kMaxRank], repeats[kMaxInputs];
  int64_t instruction_count;
  Instruction instructions[kMaxInstructions];
  int64_t row_length, block, task_elements;
};

struct ReduceParameters {
  int64_t outer, length, inner, task_items;
  Opcode opcode;
  double divisor;
};

enum class TypedOpcode : int64_t {
  kLess,
  kLessEqual,
  kEqual,
  kNotEqual,
  kAdd,
  kSubtract,
  kMultiply,
  kMaximum,
  kMinimum,
  kFloorDivide,
  kFloorModulo,
  kSelect,
  kCast
};

struct TypedParameters {
  TypedOpcode opcode;
  int64_t dtype, result_dtype, rank, shape[kMaxRank], strides[3][kMaxRank], piece, task_pieces;
};

struct RowsParameters {
  int64_t outer, limit, row_bytes, count, index_size, task_rows;
};

struct ResizeParameters {
  int64_t batch, height, width, channels, new_height, new_width, task_rows;
};

// Filled in by the collectives themselves.
struct CombineParameters {
  uint8_t dtype;
  Opcode opcode;
  int64_t sources, count, divisor;
  // Whether the first source, and the output, are running totals: undivided, and in the type that totals are kept in.
  bool continues, is_unfinished;
};

struct SoftmaxParameters {
  int64_t rows, length, task_rows, logarithm;
};

struct CopyParameters {
  int64_t item_size, rank, shape[kMaxRank], source_strides[kMaxRank], target_strides[kMaxRank], task_rows;
};

}  // namespace tfrt::cpu
