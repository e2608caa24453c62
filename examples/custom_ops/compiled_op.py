"""An op from a shared library, which this script first builds from scaled_root.c."""

import ctypes
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import tfrt

with tempfile.TemporaryDirectory() as folder:
    source, built = Path(__file__).with_name("scaled_root.c"), f"{folder}/scaled_root.so"
    flags = ["-O2", "-shared", "-fPIC", f"-I{tfrt.extend.include_folder()}"]
    subprocess.run(["cc", *flags, source, "-lm", "-o", built], check=True)
    library = ctypes.CDLL(built)


def metadata(x, scale):
    if x.dtype != np.float32:
        raise tfrt.Error(f"x must be float32, but is {x.dtype}")
    return x


tfrt.extend.register_compiled_op(
    "ScaledRoot", library.scaled_root, inputs=["x"], attributes={"scale": 1.0}, metadata=metadata
)

if __name__ == "__main__":
    print(tfrt.raw_ops.ScaledRoot(x=[4.0, 9.0], scale=10).numpy())
