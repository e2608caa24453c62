"""Diagonals, bands, mirrors and other rearrangements."""

import itertools

import numpy as np
from support import randoms as f

from op_cases import COMPLEX, EDGES, case, i
from op_cases.indexing import MATRICES, WORDS, n

NUMERIC = [value for value in MATRICES if value.dtype != object]
ALIGNMENTS = ("LEFT_RIGHT", "RIGHT_LEFT", "LEFT_LEFT", "RIGHT_RIGHT")


def bands():
    """Each band of a wide and a tall matrix, in one of the alignments."""
    alignments = itertools.cycle((*ALIGNMENTS, None))
    for rows, columns in ((2, 4), (4, 3)):
        for low, high in itertools.combinations_with_replacement(range(1 - rows, columns), 2):
            version, options = ("V3", {"align": align}) if (align := next(alignments)) else ("V2", {})
            k, longest = i([low, high]), min(rows + min(high, 0), columns - max(low, 0))
            packed = f(2, *[high - low + 1] * (low < high), longest)
            yield case(f"MatrixDiagPart{version}", f(2, rows, columns), k, f(), **options)
            yield case(f"MatrixSetDiag{version}", f(2, rows, columns), packed, k, **options)
            yield case(f"MatrixDiag{version}", packed, k, i(rows), i(columns), f(), **options)


ACCEPTED = [
    *(
        case("MirrorPad", value, i([[1, 0], [2, 1]]), mode=mode)
        for value in MATRICES[:5]
        for mode in ("REFLECT", "SYMMETRIC")
    ),
    case("MirrorPad", f(2, 3, 1), i([[2, 2], [0, 3], [1, 1]], np.int64), mode="SYMMETRIC"),
    case("MirrorPad", f(), n(1, 0, 2), mode="REFLECT"),
    *(case("Roll", f(3, 4), i(shift), i(axis)) for shift, axis in ((1, 0), (-9, -1), ([1, 2, 5], [1, 0, 1]), ([], []))),
    case("Roll", f(0, 2), i(1), i(0)),
    *(
        case("ReverseSequence", f(3, 3, 3), i([3, 0, 2]), seq_dim=a, batch_dim=b)
        for a, b in itertools.permutations(range(3), 2)
    ),
    case("ReverseSequence", WORDS.reshape(2, 3), i([2, 3], np.int64), seq_dim=1),
    *(case("DepthToSpace", f(batch, 2, 3, 36), block_size=size) for batch in (0, 2) for size in (2, 3)),
    *(case("SpaceToDepth", f(batch, 6, 12, 2), block_size=size) for batch in (0, 2) for size in (2, 3)),
    *(case("MatrixBandPart", f(2, 3, 4), i(lower), i(upper)) for lower in (-1, 0, 1, 3) for upper in (-2, 0, 2, 4)),
    *(
        case("MatrixBandPart", value, i(0, np.int64), i(1, np.int64))
        for value in (*NUMERIC, f(0, 2), EDGES.reshape(4, 4))
    ),
    *bands(),
    *(case("MatrixDiagV3", f(2, 3), i(k), i(rows), i(-1), f()) for k in (1, [-2, -1]) for rows in (-1, 6)),
    *(case(name, value) for name in ("MatrixDiag", "MatrixDiagPart") for value in (*NUMERIC, f(2, 0), f(2, 3, 2))),
    *(case("MatrixSetDiag", value, value[1, :2]) for value in NUMERIC),
    *(case("Diag", value) for value in (f(3), COMPLEX, i([]))),
    *(case("DiagPart", value) for value in (f(3, 3), n(9, 2, 3, 2, 3), f(0, 0), f())),
]

REFUSED = [
    *(
        case("MirrorPad", f(2), i([pair]), mode=mode)
        for pair, mode in (([2, 0], "REFLECT"), ([0, 3], "SYMMETRIC"), ([-1, 0], "REFLECT"), ([0, 0], "EDGE"))
    ),
    *(case("Roll", f(2), i(shift), i(axis)) for shift, axis in ((1, 1), ([1, 1], [0]))),
    *(
        case("ReverseSequence", f(2, 3), i(lengths), seq_dim=axis)
        for lengths, axis in (([4, 0], 1), ([-1, 0], 1), ([1], 1), ([1, 1], 0), ([1, 1], -1))
    ),
    *(case(name, f(1, 3, 2, 6), block_size=size) for name in ("DepthToSpace", "SpaceToDepth") for size in (1, 2)),
    case("MatrixBandPart", f(3), i(0), i(0)),
    case("MatrixBandPart", f(2, 3), i(3), i(0)),
    *(case("MatrixDiagPartV3", f(2, 3), i(k), f()) for k in (3, -2, [1, 0], [0, 1, 2])),
    *(case("MatrixDiagV3", f(3), i(k), i(rows), i(4), f()) for k, rows in ((0, 2), (0, 4), ([0, 1], 3))),
    case("MatrixSetDiagV3", f(2, 3), f(3), i(0)),
    *(case(name, f()) for name in ("Diag", "MatrixDiag", "MatrixDiagPart")),
    case("DiagPart", f(2, 3)),
]
