"""The steps of a CUDA plan, worked through on the host."""

import ctypes
import re
import subprocess
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import as_strided


def translation_unit(sources):
    """Compilers start slowly, so many kernels go in one file, as run0, run1 and so on."""
    return "".join(text.replace(" run(", f" run{number}(") for number, text in enumerate(sources))


def compile_for_host(sources, folder):
    """A function that launches any of the kernels, on one thread at a time."""
    text = translation_unit(sources)
    for number, source in enumerate(sources):
        types = re.findall(r"([\w ]+\*) p\d+[,)]", source.partition("\n")[0])
        arguments = ", ".join(f"({each})arguments[{index}]" for index, each in enumerate(types))
        text += f'extern "C" void thread{number}() {{ run{number}({arguments}); }}\n'
    path, header = Path(folder, "kernels.so"), Path(__file__).with_suffix(".h")
    command = ["c++", "-shared", "-fPIC", "-w", "-include", header, "-o", path, "-x", "c++", "-"]
    subprocess.run(command, input=text.encode(), check=True)
    library, numbers = ctypes.CDLL(path), {source: number for number, source in enumerate(sources)}

    def launch(source, blocks, threads, addresses):
        (ctypes.c_void_p * len(addresses)).in_dll(library, "arguments")[:] = addresses
        library.launch(library[f"thread{numbers[source]}"], blocks, threads, "__shfl" in source)

    return launch


def multiply(product, memories):
    """The definition of a strided, batched GEMM, with its rule for leading dimensions."""
    (m, n, k), views = product.sizes, []
    for matrix, memory, shape in zip(product.matrices, memories, [(m, k), (k, n), (m, n)], strict=True):
        rows, columns = shape[::-1] if matrix.transposed else shape
        assert matrix.leading >= rows
        strides = 4 * matrix.stride, 4, 4 * matrix.leading
        stored = as_strided(memory[:4].view(np.float32), (product.batch, rows, columns), strides)
        views.append(stored.mT if matrix.transposed else stored)
    assert not product.matrices[2].transposed
    views[2][...] = views[0] @ views[1]


def convolve(step, memories):
    """The definition of cross-correlation, on the shapes, strides and padding that cuDNN is given."""
    image, filter, *added, result = (
        as_strided(memory[:4].view(np.float32), tensor.shape, [4 * stride for stride in tensor.strides])
        for tensor, memory in zip(step.tensors, memories, strict=True)
    )
    padded = np.pad(image, [(0, 0), *((axis.before, axis.after) for axis in step.axes), (0, 0)])
    for axis, size, output in zip(step.axes, padded.shape[1:], result.shape[1:], strict=False):
        assert output == (size - (axis.taps - 1) * axis.dilation - 1) // axis.stride + 1
    total, depth = np.zeros(result.shape), filter.shape[3]
    for y, x in np.ndindex(filter.shape[1:3]):
        window = padded[:, step.axes[0].positions(y), step.axes[1].positions(x)]
        weights = filter[:, y, x].reshape(image.shape[3] // depth, -1, depth)
        total += np.einsum("nhwgc,gkc->nhwgk", window.reshape(*window.shape[:3], -1, depth), weights).reshape(
            total.shape
        )
    result[...] = total + sum(added)
