"""A model's inputs from the command line: files of several kinds, and literal values."""

from __future__ import annotations

import io
import json
import math
import os
import warnings
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfrt import dtypes, files
from tfrt.cli import tables
from tfrt.cli.tool import complain
from tfrt.corert.conversion import to_array
from tfrt.corert.meta import Array
from tfrt.corert.spec import TensorSpec
from tfrt.errors import Code, Error

_IMAGES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".tif", ".tiff")
_TABLES = (".csv", ".tsv", ".txt")
_SUFFIXES = (".npy", ".npz", ".json", *_TABLES, *_IMAGES)
_IMAGE_MODES = {1: "L", 3: "RGB", 4: "RGBA", None: "RGB"}


def read_inputs(specs: Mapping[str, TensorSpec], assignments: Sequence[str], bundle: str | None) -> dict[str, Array]:
    """`assignments` are `NAME=VALUE`, or just `VALUE` for a model with one input. `bundle` is a file with several."""
    values = _read_bundle(bundle, specs) if bundle else {}
    assigned = set()
    for assignment in assignments:
        name, equals, source = assignment.partition("=")
        if not equals or name not in specs:
            takes_text = any(spec.dtype.kind == "O" for spec in specs.values())
            if len(specs) != 1 or (equals and not os.path.exists(assignment) and not (takes_text and " " in name)):
                raise Error(
                    f"--input must be NAME=VALUE with one of the names {list(specs)}, but is {assignment!r:.80}"
                )
            (name,), source = specs, assignment
        if name in assigned:
            raise Error(f"input '{name}' is given twice")
        assigned.add(name)
        values[name] = _read_value(source, name, specs[name])
    return {name: _fit(value, name, specs[name]) if name in specs else value for name, value in values.items()}


def _fit(value: object, name: str, spec: TensorSpec) -> Array:
    """Adds the batch axis to a single example."""
    array = to_array(value, dtypes.from_numpy(spec.dtype), f"input '{name}'")
    while (
        spec.shape is not None
        and array.ndim < len(spec.shape)
        and (array.ndim == len(spec.shape) - 1 or array.size == 1)
    ):
        is_column = array.ndim == 1 and spec.shape[1:] == (1,)
        array = array[:, None] if is_column else array[None]
    return array


def _suffix(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def _text(path: str) -> str:
    text = files.decode_text(files.read_bytes(path))
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise Error(
            f"{path}:{text.count(chr(10), 0, error.start) + 1}: the text is not UTF-8; save the file as UTF-8"
        ) from None
    return text


def _read_value(source: str, name: str, spec: TensorSpec) -> object:
    suffix, is_text = _suffix(source), spec.dtype.kind == "O"
    if suffix not in _SUFFIXES:
        return _literal(source, name, is_text)
    if suffix in _IMAGES:
        return files.read_bytes(source) if is_text else _read_image(source, spec)
    if suffix in _TABLES:
        return _read_strings(source, name) if is_text else _shape_table(tables.read_matrix(_text(source), source), spec)
    content = _read_json(_text(source), source) if suffix == ".json" else _read_numpy(source)
    if not isinstance(content, dict):
        return content
    if name not in content and len(content) != 1:
        raise Error(f"'{source}' holds {list(content)}, and none of them is named '{name}'")
    return content[name] if name in content else next(iter(content.values()))


def _literal(source: str, name: str, is_text: bool) -> object:
    if source.lstrip().startswith("[") and (
        not is_text or source.rstrip().endswith('"]') or source.rstrip().endswith("]]")
    ):
        return _read_json(source, f"input '{name}'")
    if is_text:
        return os.fsencode(source)
    try:
        (numbers,) = tables.to_numbers([tables.Row(1, source.replace(",", " ").split() or [""])], name)
    except Error:
        kinds = ", ".join(_SUFFIXES)
        raise Error(
            f"input '{name}' must be numbers, a JSON array or a file ({kinds}), but is {source!r:.80}"
        ) from None
    return numbers if len(numbers) > 1 else numbers[0]


def _shape_table(rows: list[list[tables.Number]], spec: TensorSpec) -> object:
    """Each row is an example, which is folded to the input's shape if it has the right number of values."""
    if spec.shape is None or len(spec.shape) == 2:
        return rows
    table = np.array(rows)
    if len(spec.shape) < 2:
        return table.reshape(() if not spec.shape and table.size == 1 else -1) if 1 in table.shape else table
    example = [size or 0 for size in spec.shape[1:]]
    if math.prod(example) == table.shape[1] or [size for size in example if size != 1] == list(table.shape):
        return table.reshape(-1, *example)
    return table


def _read_strings(path: str, name: str) -> list[str]:
    """A text file has a string on each line. A table needs a header that names the input."""
    if _suffix(path) == ".txt":
        return _text(path).rstrip("\n").split("\n")
    return [row.cells[0] for row in tables.read_columns(_text(path), path, [name])[name]]


def _read_json(text: str, name: str) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(dict(pairs)) != len(pairs):
            raise ValueError("an object has a key twice")
        return dict(pairs)

    try:
        return json.loads(text, object_pairs_hook=without_repeats)
    except (ValueError, RecursionError) as error:
        raise Error(f"{name} is not valid JSON: {error}") from None


def _read_numpy(path: str) -> Array | dict[str, Array]:
    data = files.read_bytes(path)
    if not data.startswith((b"\x93NUMPY", b"PK\x03\x04", b"PK\x05\x06")):
        raise Error(f"'{path}' is not a NumPy file", Code.DATA_LOSS)
    try:
        content = np.load(io.BytesIO(data), allow_pickle=False)
        return content if isinstance(content, np.ndarray) else dict(content)
    except (
        ValueError,
        OSError,
        EOFError,
        MemoryError,
        SyntaxError,
        RuntimeError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise Error(f"cannot read '{path}' as NumPy arrays: {error}", Code.DATA_LOSS) from None


def _read_bundle(path: str, specs: Mapping[str, TensorSpec]) -> dict[str, Any]:
    suffix = _suffix(path)
    if suffix in _TABLES:
        columns = tables.read_columns(_text(path), path, list(specs))
        return {
            name: [row.cells[0] for row in rows]
            if specs[name].dtype.kind == "O"
            else [row[0] for row in tables.to_numbers(rows, path)]
            for name, rows in columns.items()
        }
    content = _read_json(_text(path), path) if suffix == ".json" else _read_numpy(path)
    if not isinstance(content, dict):
        raise Error(
            f"--inputs needs an .npz file, a JSON object or a table with the inputs {list(specs)}, but '{path}' is none"
        )
    return content


def _read_image(path: str, spec: TensorSpec) -> Array:
    """Pixels from 0 to 255, upright, with the input's channels and size."""
    try:
        from PIL import Image, ImageOps, UnidentifiedImageError
    except ImportError:
        raise Error(
            "reading images needs Pillow: install the `images` extra of tfrt", Code.FAILED_PRECONDITION
        ) from None
    shape = spec.shape or (None, None, None)
    # Without a channel axis, the input is a batch of grey images.
    has_channels = len(shape) == 4 or (len(shape) == 3 and shape[-1] in _IMAGE_MODES)
    height, width, channels = shape[-3:] if has_channels else (*(None, *shape)[-2:], 1)
    if len(shape) not in (2, 3, 4) or channels not in _IMAGE_MODES:
        raise Error(f"an image suits an input of shape [batch, height, width, channels], but this one is {list(shape)}")
    data = files.read_bytes(path)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", Image.DecompressionBombWarning)
            image = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
            if image.mode.startswith("I;16"):
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            if image.has_transparency_data and channels != 4:
                image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
            image = image.convert(_IMAGE_MODES[channels])
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        reason = "its format is unknown" if isinstance(error, UnidentifiedImageError) else error
        raise Error(f"cannot read '{path}' as an image: {reason}", Code.DATA_LOSS) from None
    size = width or image.width, height or image.height
    if size != image.size:
        complain(f"note: '{path}' was resized from {image.width}x{image.height} to {size[0]}x{size[1]}")
        image = image.resize(size, Image.Resampling.BILINEAR)
    pixels = np.asarray(image)
    return pixels.reshape(*pixels.shape[:2], -1) if has_channels else pixels
