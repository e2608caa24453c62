"""The primitives' parameter blocks, field for field as in native/cpu/parameters.h. Sizes and strides count elements."""

from __future__ import annotations

import ctypes
import enum
from typing import Any

MAX_RANK, MAX_INPUTS, MAX_INSTRUCTIONS, MAX_REGISTERS = 8, 12, 32, 24
TILE_ROWS, MAX_ROW_POINTERS, MAX_BLOCK, MAX_RUN_TAPS = 6, 4096, 1280, 7
MAX_WINOGRAD_TILES, MAX_ATTENTION_ROWS = 32, 24  # in a block

_Int = ctypes.c_int64
_Dims = _Int * MAX_RANK


def _ints(*names: str) -> list[tuple[str, Any]]:
    return [(name, _Int) for name in names]


class Opcode(enum.IntEnum):
    CLAMP = 0  # between a and b
    LEAKY_RELU = enum.auto()  # with slope a
    ELU = enum.auto()  # a * expm1(x) below zero, b * x above
    NEGATE = enum.auto()
    ABS = enum.auto()
    SQUARE = enum.auto()
    SQRT = enum.auto()
    RSQRT = enum.auto()
    RECIPROCAL = enum.auto()
    EXP = enum.auto()
    LOG = enum.auto()
    SIGMOID = enum.auto()
    SWISH = enum.auto()
    TANH = enum.auto()
    ERF = enum.auto()
    ERFC = enum.auto()
    CUBE = enum.auto()
    GELU = enum.auto()
    TANH_GELU = enum.auto()
    ADD = enum.auto()  # the first with two operands
    SUBTRACT = enum.auto()
    MULTIPLY = enum.auto()
    DIVIDE = enum.auto()
    MAXIMUM = enum.auto()
    MINIMUM = enum.auto()
    SQUARED_DIFFERENCE = enum.auto()
    ROW_SUM = enum.auto()  # divided by a; the first that works on whole rows
    ROW_MAXIMUM = enum.auto()
    SPREAD = enum.auto()  # repeats each row's value along it


class Function(ctypes.Structure):
    _fields_ = (("opcode", _Int), ("a", ctypes.c_float), ("b", ctypes.c_float))


class Axis(ctypes.Structure):
    """The first six fields of tfrt.ops.windows.Axis."""

    _fields_ = _ints("input", "output", "taps", "stride", "dilation", "padding")


class Conv(ctypes.Structure):
    _fields_ = (
        *_ints("batch"),
        ("height", Axis),
        ("width", Axis),
        # A tap reads `depth` floats from a pixel, and an output row has `columns`, for each group.
        *_ints("pixel_stride", "depth", "columns", "output_stride"),
        # Groups are those of a grouped convolution, or the matrices of a batch.
        *_ints("groups", "group_input_stride", "group_weight_stride", "group_output_stride"),
        # A block of rows meets each panel in turn, a block of whole taps or of part of one tap's depth at a time.
        *_ints("block_rows", "block_taps", "block_depth"),
        # What one thread takes at a time, in which order, and whether weights come from beyond the cache.
        *_ints("task_rows", "task_panels", "rows_outermost", "prefetch"),
        ("activation", Function),
    )


class Scratch(ctypes.Structure):
    """An operand with room for `slots` tasks at a time, of `size` floats each."""

    _fields_ = _ints("slots", "size")


class Winograd(ctypes.Structure):
    _fields_ = (
        *_ints("batch"),
        ("height", Axis),
        ("width", Axis),
        *_ints("depth", "columns", "point_stride"),  # the last is between the points of a transformed input tile
        *_ints("block_depth"),  # how many terms are summed at a time
        *_ints("blocks", "parts", "prefetch"),  # a task is one block of the tiles and one part of the panels
        ("scratch", Scratch),
        ("activation", Function),
    )


class Attention(ctypes.Structure):
    _fields_ = (
        *_ints("outer", "heads", "queries", "keys", "depth", "columns"),
        # Along the outer axis, the heads and the rows.
        *((f"{name}_strides", _Int * 3) for name in ("query", "key", "value", "mask", "output")),
        *_ints("mask_selects", "parts", "block_rows", "score_stride"),  # a task is one part of a head's queries
        ("scratch", Scratch),
        ("scale", ctypes.c_float),
        ("fill", ctypes.c_float),
    )


class Window(ctypes.Structure):
    _fields_ = (
        *_ints("batch"),
        ("height", Axis),
        ("width", Axis),
        *_ints("channels", "task_rows"),
        ("activation", Function),
    )


class Bands(ctypes.Structure):
    _fields_ = (("before", Conv), ("window", Window), ("after", Conv), *_ints("bands"), ("scratch", Scratch))


class Instruction(ctypes.Structure):
    _fields_ = (("function", Function), *_ints("result", "left", "right", "per_row"))


class Elementwise(ctypes.Structure):
    _fields_ = (
        ("rank", _Int),
        ("shape", _Dims),
        ("input_count", _Int),
        ("strides", _Dims * MAX_INPUTS),  # 0 along the axes where an input is broadcast
        ("repeats", _Int * MAX_INPUTS),  # whether an input is the same in every block
        ("instruction_count", _Int),
        ("instructions", Instruction * MAX_INSTRUCTIONS),
        *_ints("row_length", "block", "task_elements"),  # each is a multiple of the one before
    )


class Reduce(ctypes.Structure):
    _fields_ = (*_ints("outer", "length", "inner", "task_items", "opcode"), ("divisor", ctypes.c_double))


class Softmax(ctypes.Structure):
    _fields_ = _ints("rows", "length", "task_rows", "logarithm")


class Copy(ctypes.Structure):
    _fields_ = (
        *_ints("item_size", "rank"),
        ("shape", _Dims),
        ("source_strides", _Dims),
        ("target_strides", _Dims),
        ("task_rows", _Int),
    )


class TypedOpcode(enum.IntEnum):
    LESS = 0
    LESS_EQUAL = enum.auto()
    EQUAL = enum.auto()
    NOT_EQUAL = enum.auto()
    ADD = enum.auto()
    SUBTRACT = enum.auto()
    MULTIPLY = enum.auto()
    MAXIMUM = enum.auto()
    MINIMUM = enum.auto()
    FLOOR_DIVIDE = enum.auto()  # these two only for integers, and positive divisors
    FLOOR_MODULO = enum.auto()
    SELECT = enum.auto()
    CAST = enum.auto()


class Typed(ctypes.Structure):
    _fields_ = (
        *_ints("opcode", "dtype", "result_dtype", "rank"),  # `dtype` is that of the last input
        ("shape", _Dims),
        ("strides", _Dims * 3),
        *_ints("piece", "task_pieces"),  # rows are cut into pieces of that many elements
    )


class Rows(ctypes.Structure):
    """`count` indices, of `index_size` bytes each, into the middle axis of [outer, limit, row]."""

    _fields_ = _ints("outer", "limit", "row_bytes", "count", "index_size", "task_rows")


class Resize(ctypes.Structure):
    _fields_ = _ints("batch", "height", "width", "channels", "new_height", "new_width", "task_rows")
