"""What is written separately for each kind of processor, apart from the primitives. None of it needs TensorFlow."""

import os
import struct

import google_crc32c
import numpy as np
import pytest
from support import run_op, tool


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_denormals_count_as_zero_on_every_thread_and_only_inside_an_op(dtype):
    smallest_normal = np.full(1 << 19, np.finfo(dtype).tiny)
    for x, factor in ((smallest_normal, 0.5), (smallest_normal / 2, 4)):  # as a result, and as an input
        (product,), is_native = run_op("Mul", [x, np.array(factor, dtype)], {})
        assert is_native and not product.view(np.uint8).any()
        assert (x * factor / factor == x).all() and x.all()


@pytest.mark.parametrize("chosen", ["baseline", ""], ids=["table", "instruction"])
def test_records_have_the_right_checksums(tmp_path, chosen):
    def checked(data):
        crc = google_crc32c.value(data)
        return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)

    script = """
import sys, tfrt
with tfrt.io.TFRecordWriter(sys.argv[1]) as writer:
    for size in range(40):
        writer.write(bytes(range(256 - size, 256)))
"""
    tool("python", "-c", script, tmp_path / "records", env=os.environ | {"TFRT_CPU_ISA": chosen})
    records = [bytes(range(256 - size, 256)) for size in range(40)]
    expected = b"".join(checked(struct.pack("<Q", len(record))) + checked(record) for record in records)
    assert (tmp_path / "records").read_bytes() == expected
