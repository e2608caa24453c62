"""Arithmetic on the values of sparse tensors."""

import numpy as np
from support import randoms as f

from op_cases import case, i

INDICES, SHAPE = i([[0, 1], [0, 3], [2, 2], [2, 0]], np.int64), i([3, 4], np.int64)
SPARSE, EMPTY = (INDICES, -abs(f(4)), SHAPE), (INDICES[:0], f(0), SHAPE)

ACCEPTED = [
    *(
        case(f"SparseDenseCwise{name}", *SPARSE, dense)
        for name in ("Add", "Mul", "Div")
        for dense in (f(3, 4), f(3, 1), f(4), f())
    ),
    *(case("SparseTensorDenseAdd", *sparse, f(3, 4)) for sparse in (SPARSE, EMPTY)),
    *(case("SparseSoftmax", *sparse) for sparse in (SPARSE, EMPTY)),
    *(
        case("SparseReduceMax", *SPARSE, i(axes), keep_dims=keeps)
        for axes in ([0], [-1], [0, 1])
        for keeps in (False, True)
    ),
]

REFUSED = [case("SparseDenseCwiseMul", *SPARSE, f(2, 3, 4)), case("SparseTensorDenseAdd", *SPARSE, f(4))]
