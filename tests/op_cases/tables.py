"""Lookup tables and files."""

import tempfile
from pathlib import Path

import numpy as np
from support import randoms as f

from op_cases import i, text
from op_cases.records import long, one


def fixed_tables(ops):
    results = []
    for fill, keys, values, default in (
        (ops.LookupTableImportV2, text("a", "", "b"), long([1, 2, 3]), long(-1)),
        (ops.InitializeTableV2, long([5, -5, 2**40]), text("x", "y", "z"), one(b"?")),
        (ops.LookupTableImportV2, i([1, 2, 3]), f(3), f()),
    ):
        names = ["string" if array.dtype == object else array.dtype.name for array in (keys, values)]
        table = ops.HashTableV2(key_dtype=names[0], value_dtype=names[1], shared_name=f"fixed{len(results)}")
        results.append(ops.LookupTableSizeV2(table_handle=table))
        fill(table_handle=table, keys=keys, values=values)
        asked = np.concatenate([keys, keys + keys])
        results += [
            ops.LookupTableFindV2(table_handle=table, keys=some, default_value=default)
            for some in (asked, asked[:, None], asked[:0], asked[:1].reshape(()))
        ]
        results.append(ops.LookupTableSizeV2(table_handle=table))
    return results


def mutable_tables(ops):
    results, random = [], np.random.default_rng(0)
    kind = {"key_dtype": "int64", "value_dtype": "float32"}
    for shape, table in (
        ((), ops.MutableHashTableV2(shared_name="scalars", **kind)),
        ((2,), ops.MutableHashTableOfTensorsV2(shared_name="vectors", value_shape=[2], **kind)),
    ):
        ops.LookupTableImportV2(table_handle=table, keys=long([1]), values=f(1, *shape))
        results += ops.LookupTableExportV2(table_handle=table, Tkeys="int64", Tvalues="float32")
        for seed in range(8):
            ops.LookupTableInsertV2(
                table_handle=table, keys=random.integers(20, size=6), values=f(6, *shape, seed=seed)
            )
            ops.LookupTableRemoveV2(table_handle=table, keys=random.integers(20, size=5))
            default = f(20, *shape) if seed % 2 else f(*shape)
            results.append(ops.LookupTableFindV2(table_handle=table, keys=np.arange(20), default_value=default))
            results.append(ops.LookupTableSizeV2(table_handle=table))
    return results


def files(ops):
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "words.txt"))
        ops.WriteFile(filename=path, contents=b"a,1.5\r\nb\rb, 2\n c,-3e2,x\r\nd,4")
        results = [ops.ReadFile(filename=path)]
        for default, options in (
            (long(-1), {"key_index": -2, "value_index": -1}),
            (long(-1), {"key_index": 0, "value_index": -1, "vocab_size": 3, "offset": 5}),
            (f(), {"key_index": 0, "value_index": 1}),
        ):
            table = ops.HashTableV2(key_dtype="string", value_dtype=default.dtype, shared_name=f"file{len(results)}")
            for _ in range(2):
                ops.InitializeTableFromTextFileV2(table_handle=table, filename=path, delimiter=",", **options)
            keys = text("a", "b\rb", " c", "d", "a,1.5", "d,4")
            results.append(ops.LookupTableFindV2(table_handle=table, keys=keys, default_value=default))
        return results


def dense_table(ops):
    table = ops.MutableDenseHashTableV2(
        empty_key=np.int64(-1), deleted_key=np.int64(-2), value_dtype=np.float32, shared_name="dense"
    )
    ops.LookupTableInsertV2(table_handle=table, keys=np.int64([3, 5]), values=np.float32([1, 2]))
    ops.LookupTableRemoveV2(table_handle=table, keys=np.int64([3]))
    keys, values = ops.LookupTableExportV2(table_handle=table, Tkeys=np.int64, Tvalues=np.float32)
    ops.LookupTableImportV2(table_handle=table, keys=keys, values=values)
    found = ops.LookupTableFindV2(table_handle=table, keys=np.int64([5, 3]), default_value=np.float32(9))
    return [found, ops.LookupTableSizeV2(table_handle=table)]


SCRIPTS = [dense_table, fixed_tables, mutable_tables, files]
