"""Optional values, and ragged tensors as single values."""

import numpy as np
from support import randoms as f

from op_cases import i


def optional_values(ops):
    full = ops.OptionalFromValue(components=[f(2), i([3])])
    values = ops.OptionalGetValue(optional=full, output_types=[np.float32, np.int32], output_shapes=[[2], [1]])
    return [*values, *(ops.OptionalHasValue(optional=optional) for optional in (full, ops.OptionalNone()))]


def ragged_round_trips(ops):
    results, levels = [], [i([0, 2, 2, 4], np.int64), i([0, 3, 3, 4, 6], np.int64)]
    for rank in range(3):
        for is_batched in (False, True):
            encoded = ops.RaggedTensorToVariant(
                rt_nested_splits=levels[2 - rank :], rt_dense_values=f(6, 2), batched_input=is_batched
            )
            splits, values = ops.RaggedTensorFromVariant(
                encoded_ragged=encoded, input_ragged_rank=-1, output_ragged_rank=rank, Tvalues=np.float32
            )
            results += [*splits, values]
    return results


SCRIPTS = [optional_values, ragged_round_trips]
