"""A model's inputs from the command line: files of several kinds, and literal values."""

from __future__ import annotations

import io
import json
import math
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfrt import dtypes, files
from tfrt.cli import tables
from tfrt.cli.input_images import read_image
from tfrt.cli.tool import complain
from tfrt.corert.conversion import to_array
from tfrt.corert.meta import Array
from tfrt.corert.spec import TensorSpec, shape_fits, shape_text
from tfrt.errors import Code, Error
from tfrt.ir.types import MAX_RANK

_IMAGES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".tif", ".tiff")
_TABLES = (".csv", ".tsv", ".txt")
_JSON_LINES = (".jsonl", ".ndjson")
_BUNDLES = (".npz", ".json", *_JSON_LINES, *_TABLES)
_SUFFIXES = (".npy", *_BUNDLES, *_IMAGES)
_JSON_STRINGS = re.compile(r'\s*\[[\s\[]*(".*"[\s\],]*)?\]\s*', re.DOTALL)
_PYTHON_STRINGS = re.compile(r"\s*\[.*['\N{RIGHT DOUBLE QUOTATION MARK}]\s*\]\s*")
_LARGEST_EXACT_FLOAT = 1 << 53


def read_inputs(specs: Mapping[str, TensorSpec], assignments: Sequence[str], bundle: str | None) -> dict[str, Array]:
    """`assignments` are `NAME=VALUE`, or just `VALUE` for a model with one input. `bundle` is a file with the rest."""
    values: dict[str, Any] = {}
    for assignment in assignments:
        name, source = _split_assignment(assignment, specs)
        if name in values:
            raise Error(f"input '{name}' is given twice")
        values[name] = _read_value(source, name, specs[name])
    if bundle:
        values = _read_bundle(bundle, {name: spec for name, spec in specs.items() if name not in values}) | values
    return {name: _fit(value, name, specs[name]) if name in specs else value for name, value in values.items()}


def note_misfits(specs: Mapping[str, TensorSpec], inputs: Mapping[str, Array]) -> None:
    """Signatures can misreport shapes, so a run that the ops accept is not refused."""
    for name, spec in specs.items():
        if not shape_fits(shape := inputs[name].shape, spec.shape):
            complain(f"note: input {name!r} has shape {list(shape)}, but the signature says {shape_text(spec.shape)}")


def _split_assignment(assignment: str, specs: Mapping[str, TensorSpec]) -> tuple[str, str]:
    name, equals, source = assignment.partition("=")
    if equals and name in specs:
        return name, source
    takes_text = any(spec.dtype.hasobject for spec in specs.values())
    is_value = not equals or os.path.exists(assignment) or (takes_text and (" " in name or name.startswith("[")))
    if len(specs) != 1 or not is_value:
        raise Error(f"--input must be NAME=VALUE with one of the names {list(specs)}, but is {assignment!r:.80}")
    return next(iter(specs)), assignment


def _as_meant(value: Any, kind: str, depth: int = 0) -> Any:
    """Text has no dtypes: people write an integer as 3.0, and a bool as 0 or 1."""
    if isinstance(value, list) and depth < MAX_RANK:
        return [_as_meant(item, kind, depth + 1) for item in value]
    if isinstance(value, float) and value.is_integer() and abs(value) < _LARGEST_EXACT_FLOAT:
        value = int(value)
    return bool(value) if kind == "b" and isinstance(value, int) and value in (0, 1) else value


def _fit(value: object, name: str, spec: TensorSpec) -> Array:
    """Adds the batch axis to a single example."""
    value = _as_meant(value, spec.dtype.kind) if spec.dtype.kind in "biu" else value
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
    # Zeros from the start are UTF-16 without its mark, or UTF-32.
    if wrong := re.search("\\A.?\0|[\ud800-\udfff]", text):
        line = text.count("\n", 0, wrong.start()) + 1
        raise Error(f"{path}:{line}: the text is not UTF-8; save the file as UTF-8")
    return text.removesuffix("\x1a")


def _read_value(source: str, name: str, spec: TensorSpec) -> object:
    suffix, is_text = _suffix(source), spec.dtype.hasobject
    if suffix not in _SUFFIXES:
        return _literal_text(source, name) if is_text else _literal_numbers(source, name, spec)
    path = os.path.expanduser(source)  # not every shell does so after NAME=
    if is_text and not os.path.exists(path):
        advice = f"if input '{name}' is that text itself, give it as a JSON array: {json.dumps([source])}"
        raise Error(f"cannot read '{source}': there is no such file; {advice}", Code.NOT_FOUND)
    if suffix in _IMAGES:
        return files.read_bytes(path) if is_text else read_image(path, spec)
    if suffix in _TABLES:
        return _read_strings(path, name) if is_text else _shape_table(tables.read_matrix(_text(path), path), path, spec)
    content = _read_structured(path)
    if not isinstance(content, dict):
        return content
    if name not in content and len(content) != 1:
        raise Error(f"'{path}' holds {list(content)}, and none of them is named '{name}'")
    return content[name] if name in content else next(iter(content.values()))


def _literal_text(source: str, name: str) -> object:
    if _JSON_STRINGS.fullmatch(source):
        return _read_json(source, f"input '{name}'")
    if os.path.isfile(source):
        complain(f"note: input '{name}' is the text {source!r}, not that file; those read are {', '.join(_SUFFIXES)}")
    elif _PYTHON_STRINGS.fullmatch(source):
        complain(f"note: input '{name}' is one string; a JSON array has plain double quotes")
    return os.fsencode(source)


def _literal_numbers(source: str, name: str, spec: TensorSpec) -> object:
    if source.lstrip().startswith("["):
        return _read_json(source, f"input '{name}'")
    try:
        (numbers,) = tables.to_numbers([tables.Row(1, re.split(r"\s*,\s*|\s+", source.strip()))], name)
    except Error:
        kinds = ", ".join(_SUFFIXES)
        raise Error(
            f"input '{name}' must be numbers, a JSON array or a file ({kinds}), but is {source!r:.80}"
        ) from None
    is_parted_by_spaces = re.search(r"\d\s+[-+.\d]", source)
    if re.search(r"\d,\d", source) and (is_parted_by_spaces or spec.shape in ((), (1,), (1, 1))):
        raise Error(f"input '{name}' is {source!r:.80}, but a comma parts numbers; write decimals with a point")
    return numbers if len(numbers) > 1 else numbers[0]


def _shape_table(rows: list[list[tables.Number]], path: str, spec: TensorSpec) -> object:
    """Each row is an example, which is folded to the input's shape; or else the whole table is one."""
    if spec.shape is None:
        return rows
    table, example = np.array(rows, object), spec.shape[1:]  # as objects, integers stay exact beside floats
    height, width = table.shape
    if len(spec.shape) < 2 and 1 in table.shape:
        return table.reshape(() if not spec.shape and table.size == 1 else -1).tolist()
    if len(spec.shape) == 2 and example[0] in (None, width):
        return rows
    sizes = [size or 0 for size in example]
    if math.prod(sizes) == width or [size for size in sizes if size != 1] == [height, width]:
        return table.reshape(-1, *sizes).tolist()
    if shape_fits(table.shape, example):
        return rows
    advice = "; if its commas are decimal, write points" if width == 2 and math.prod(sizes) == 1 else ""
    shape = shape_text(spec.shape)
    raise Error(f"'{path}' has {height} rows of {width} numbers, which do not fit an input of shape {shape}{advice}")


def _read_strings(path: str, name: str) -> list[str]:
    """A text file has a string on each line. A table needs a header that names the input."""
    if _suffix(path) != ".txt":
        return [row.cells[0] for row in tables.read_columns(_text(path), path, [name])[name]]
    lines = _text(path).split("\n")
    while lines and not lines[-1].strip():
        lines.pop()
    if not lines:
        raise Error(f"'{path}' has no text")
    return lines


def _read_structured(path: str) -> Any:
    """One value, or a dict of several."""
    if _suffix(path) in _JSON_LINES:
        return _read_json_lines(path)
    return _read_json(_text(path), path) if _suffix(path) == ".json" else _read_numpy(path)


def _read_json_lines(path: str) -> list[Any] | dict[str, list[Any]]:
    """Each line is an example: a value, or an object of them."""
    lines = enumerate(_text(path).split("\n"), 1)
    rows = {number: _read_json(line, f"{path}:{number}") for number, line in lines if line.strip()}
    if not rows:
        raise Error(f"'{path}' has no line of JSON")
    if not isinstance(first := next(iter(rows.values())), dict):
        return list(rows.values())
    for number, row in rows.items():
        if not isinstance(row, dict) or row.keys() != first.keys():
            raise Error(f"{path}:{number}: the line must be an object with the keys of the first, {list(first)}")
    return {key: [row[key] for row in rows.values()] for key in first}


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
    except Exception as error:  # zipfile, zlib, tokenize and NumPy each have their own
        raise Error(f"cannot read '{path}' as NumPy arrays: {error}", Code.DATA_LOSS) from None


def _read_bundle(path: str, specs: Mapping[str, TensorSpec]) -> dict[str, Any]:
    if _suffix(path) in _TABLES:
        return {
            name: [row.cells[0] for row in rows]
            if specs[name].dtype.hasobject
            else [row[0] for row in tables.to_numbers(rows, path, name)]
            for name, rows in tables.read_columns(_text(path), path, list(specs)).items()
        }
    if _suffix(path) not in _BUNDLES or not isinstance(content := _read_structured(path), dict):
        rule = f"--inputs needs a file ({', '.join(_BUNDLES)}) that names the inputs {list(specs)}"
        raise Error(f"{rule}, but '{path}' does not; --input takes a single one")
    return content
