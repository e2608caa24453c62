"""What is fuzzed. Each name is a function of harnesses.py, and one of seeds.py."""

from typing import NamedTuple


class Target(NamedTuple):
    guides: str  # the modules of tfrt whose coverage counts, besides all native code
    runs_programs: bool = False
    parses_natively: bool = False


TARGETS = {
    "mlir": Target("ir bef host", runs_programs=True),
    "bef": Target("bef host kernels data.kernels", runs_programs=True),
    "model": Target("bef.model_section model backends.cpu", runs_programs=True),
    "btf": Target("bef.btf tensors"),
    "checkpoint": Target("importers bef.layout bef.model_section"),
    "tfrecord": Target("io", parses_natively=True),
    "example": Target("ops.sequence_examples", parses_natively=True),
    "iterator": Target("data io.readers"),
}
