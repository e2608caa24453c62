"""What a plan is made of: calls of primitives, on buffers that have no address yet."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from tfrt.corert.meta import Array

MOST_SLOTS = 64  # of a step's scratch memory


@dataclass(slots=True, eq=False)
class Buffer:
    size: int
    constant: Array | None = None


class Step(NamedTuple):
    primitive: str
    parameters: bytes
    operands: list[tuple[Buffer, int] | None]
    output_count: int  # the last operands
    may_overwrite: list[Buffer]
    label: str
    flops: float

    def buffers(self) -> list[Buffer]:
        return [operand[0] for operand in self.operands if operand]

    def outputs(self) -> list[Buffer]:
        return self.buffers()[-self.output_count :]
