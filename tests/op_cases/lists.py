"""Lists of tensors."""

import numpy as np
from support import randoms as f

FLOAT = {"element_dtype": np.float32}


def versions_stay_as_they_were(ops):
    versions = [ops.TensorListReserve(element_shape=[-1], num_elements=3, **FLOAT)]
    for step, (source, index) in enumerate([(0, 1), (1, 0), (1, 1), (3, 2), (0, 2), (2, 0)]):
        versions.append(ops.TensorListSetItem(input_handle=versions[source], index=index, item=f(2, seed=step)))
    stacked = [ops.TensorListStack(input_handle=version, element_shape=[2], **FLOAT) for version in versions]
    unset = ops.TensorListGetItem(input_handle=versions[1], index=0, element_shape=-1, **FLOAT)
    return [*stacked, unset, ops.TensorListElementShape(input_handle=versions[1], shape_type=np.int64)]


def growing_and_shrinking(ops):
    empty = ops.EmptyTensorList(element_shape=[2, 3], max_num_elements=-1, **FLOAT)
    one = ops.TensorListPushBack(input_handle=empty, tensor=f(2, 3))
    two = ops.TensorListPushBack(input_handle=one, tensor=f(2, 3, seed=1))
    shorter, popped = ops.TensorListPopBack(input_handle=two, element_shape=-1, **FLOAT)
    longer = ops.TensorListSetItem(input_handle=shorter, index=3, item=f(2, 3), resize_if_index_out_of_bounds=True)
    lists = [empty, one, two, shorter, longer, *(ops.TensorListResize(input_handle=two, size=size) for size in (1, 3))]
    stacked = [ops.TensorListStack(input_handle=each, element_shape=-1, **FLOAT) for each in lists]
    return [popped, *stacked, *(ops.TensorListLength(input_handle=each) for each in lists)]


def scattering_splitting_and_joining(ops):
    texts = ops.TensorListFromTensor(tensor=["a", "b", "c"], element_shape=-1)
    scattered = ops.TensorListScatterV2(tensor=f(2, 3), indices=[3, 1], element_shape=[3], num_elements=-1)
    scattered = ops.TensorListScatterIntoExistingList(input_handle=scattered, tensor=f(1, 3), indices=[5])
    pieces = ops.TensorListSplit(tensor=f(5, 2), element_shape=[-1, 2], lengths=np.array([2, 0, 3]))
    return [
        ops.TensorListGather(input_handle=texts, indices=[2, 0], element_shape=-1, element_dtype="string"),
        ops.TensorListGather(input_handle=scattered, indices=[5, 0, 1], element_shape=[3], **FLOAT),
        *ops.TensorListConcat(input_handle=pieces, **FLOAT),
        *ops.TensorListConcatV2(input_handle=pieces, element_shape=-1, leading_dims=np.zeros(0, np.int64), **FLOAT),
    ]


SCRIPTS = [versions_stay_as_they_were, growing_and_shrinking, scattering_splitting_and_joining]
