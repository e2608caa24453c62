"""Updates of variables. Each script also returns reads made before an update, which must keep their values."""

import itertools

import numpy as np

from op_cases import FLOATS, f, i, text

_numbers = itertools.count()


def variable(ops, value):
    handle = ops.VarHandleOp(dtype=value.dtype, shape=value.shape, shared_name=f"updated_{next(_numbers)}")
    ops.AssignVariableOp(resource=handle, value=value)
    return handle


def updated(ops, name, value, target="resource", /, **arguments):
    handle = variable(ops, value)
    getattr(ops, name)(**{target: handle}, **arguments)
    between = ops.ReadVariableOp(resource=handle, dtype=value.dtype)
    getattr(ops, name)(**{target: handle}, **arguments)
    return [between, ops.ReadVariableOp(resource=handle, dtype=value.dtype)]


def lifetime(ops):
    handle = ops.VarHandleOp(dtype=np.float32, shape=None, shared_name=f"updated_{next(_numbers)}")
    results = [ops.VarIsInitializedOp(resource=handle)]
    ops.AssignVariableOp(resource=handle, value=f(2, 3))
    ops.DisableCopyOnRead(resource=handle)
    results += [ops.VarIsInitializedOp(resource=handle), ops.VariableShape(input=handle, out_type=np.int64)]
    ops.DestroyResourceOp(resource=handle)
    return [*results, ops.VarIsInitializedOp(resource=handle)]


def scatters(ops):
    results = updated(ops, "ResourceScatterUpdate", text("a", "b"), indices=i([1]), updates=text("c"))
    for kind in ("Update", "Add", "Sub", "Mul", "Div", "Min", "Max"):
        for value, indices, updates in (
            (f(5, 3), i([[4, 0], [4, 2]]), f(2, 2, 3)),
            (f(5, dtype=np.float64), i(3, np.int64), f(dtype=np.float64)),
            (f(5, 2, dtype=np.float16), i([1, 3]), f(dtype=np.float16)),
            (f(5, 3), i([]), f(0, 3)),
            (f(99, 64), i(np.arange(0, 99, 2)), f(50, 64)),
            (i([[-700, 2**31 - 1], [90, -9]]), i([0, 1, 0]), i([[3, 2], [-4, 2], [-2, 5]])),
        ):
            results += updated(ops, f"ResourceScatter{kind}", value, indices=indices, updates=updates)
    return results


def nd_scatters(ops):
    results = []
    for name in ("ResourceScatterNdUpdate", "ResourceScatterNdAdd", "ResourceScatterNdSub"):
        for indices, updates in (
            (i([[1], [3], [1]]), f(3, 3, 2)),
            (i([[[1, 2, 0], [3, 0, 1]]], np.int64), f(1, 2)),
            (i([2]), f(1, 3, 2)),
            (i([]).reshape(0, 2), f(0, 2)),
        ):
            results += updated(ops, name, f(4, 3, 2), "ref", indices=indices, updates=updates)
        outside = {"indices": i([[9], [1], [-1]]), "updates": f(3), "bad_indices_policy": "IGNORE"}
        results += updated(ops, name, f(4), "ref", **outside)
    handle = variable(ops, f(4, 3, 2))
    for indices in (i([1, 2]), i([[[3], [0]]]), i([[3, 2, 1]]), i([[], []])):
        results.append(ops.ResourceGatherNd(resource=handle, indices=indices, dtype=np.float32))
    return results


def slice_assignments(ops):
    results = []
    for begin, end, strides, value, masks in (
        ([1, 0], [3, 5], [1, 2], f(2, 3), {}),
        ([0], [0], [-1], f(4, 5, seed=1), {"begin_mask": 1, "end_mask": 1}),
        ([-1, 2], [0, 3], [1, 1], f(), {"shrink_axis_mask": 3}),
        ([0, 0, 1], [0, 0, 3], [1, 1, 1], f(4, 1, 2), {"ellipsis_mask": 1, "new_axis_mask": 2}),
        ([1], [3], [1], f(5), {}),
        ([1], [3], [1], f(1, 2, 1), {}),
        ([2], [2], [1], f(0, 5), {}),
    ):
        bounds = {"begin": begin, "end": end, "strides": strides}
        results += updated(ops, "ResourceStridedSliceAssign", f(4, 5), "ref", value=value, **bounds, **masks)
    return results


ADAM = {"beta1_power": 0.81, "lr": 0.1, "beta1": 0.9, "beta2": 0.95, "epsilon": 0.01}
RMS = {"lr": 0.1, "rho": 0.9, "momentum": 0.5, "epsilon": 0.01}
MOMENTUM, ADAGRAD = {"lr": 0.1, "momentum": 0.9}, {"lr": 0.1, "epsilon": 0.01}
# The op, its slots, its scalars, and its flag if it has one.
OPTIMIZERS = [
    ("ApplyGradientDescent", "", {"alpha": 0.1}, None),
    ("ApplyMomentum", "accum", MOMENTUM, "use_nesterov"),
    ("ApplyKerasMomentum", "accum", MOMENTUM, "use_nesterov"),
    ("ApplyAdam", "m v", ADAM | {"beta2_power": 0.9}, "use_nesterov"),
    ("ApplyAdamWithAmsgrad", "m v vhat", ADAM | {"beta2_power": 0.9}, None),
    ("ApplyAdaMax", "m v", ADAM, None),
    ("ApplyAdagrad", "accum", {"lr": 0.1}, "update_slots"),
    ("ApplyAdagradV2", "accum", ADAGRAD, "update_slots"),
    ("ApplyRMSProp", "ms mom", RMS, None),
    ("ApplyCenteredRMSProp", "mg ms mom", RMS, None),
    ("ApplyAdadelta", "accum accum_update", ADAGRAD | {"rho": 0.9}, None),
    ("ApplyFtrl", "accum linear", {"lr": 0.5, "l1": 0.8, "l2": 0.1, "lr_power": -0.5}, "multiply_linear_by_lr"),
    ("ApplyFtrl", "accum linear", {"lr": 0.5, "l1": 0.0, "l2": 0.0, "lr_power": -0.7}, "multiply_linear_by_lr"),
    ("SparseApplyAdagrad", "accum", {"lr": 0.1}, "update_slots"),
    ("SparseApplyAdagradV2", "accum", ADAGRAD, "update_slots"),
    ("SparseApplyMomentum", "accum", MOMENTUM, "use_nesterov"),
    ("SparseApplyRMSProp", "ms mom", RMS, None),
    ("SparseApplyAdadelta", "accum accum_update", ADAGRAD | {"rho": 0.9}, None),
    ("SparseApplyFtrl", "accum linear", {"lr": 0.5, "l1": 0.8, "l2": 0.1, "lr_power": -0.5}, "multiply_linear_by_lr"),
    ("SparseApplyKerasMomentum", "accum", MOMENTUM, "use_nesterov"),
]
WITHOUT_BFLOAT16 = ("ApplyAdaMax", "SparseApplyRMSProp")


def optimizers(ops):
    results = []
    shapes = [*((dtype, (4, 3)) for dtype in FLOATS), (np.float32, (4,)), (np.float32, ())]
    for (name, slots, scalars, flag), (dtype, shape), on in itertools.product(OPTIMIZERS, shapes, (False, True)):
        if (on and not flag) or ("Sparse" in name and not shape) or (dtype is FLOATS[3] and name in WITHOUT_BFLOAT16):
            continue
        starts = {slot: abs(f(*shape, seed=n)) + 0.5 for n, slot in enumerate(["var", *slots.split()])}
        starts |= {"mg": f(*shape) / 9} if "mg" in starts else {}
        handles = {slot: variable(ops, i(start, dtype)) for slot, start in starts.items()}
        arguments = {key: i(value, dtype) for key, value in scalars.items()} | ({flag: on} if flag else {})
        arguments |= {"indices": i([3, 0, 3, 1])} if "Sparse" in name else {}
        for seed in (8, 9):
            gradient = {"delta" if "alpha" in scalars else "grad": f(*shape, seed=seed, dtype=dtype)}
            getattr(ops, f"Resource{name}")(**handles, **arguments, **gradient)
            results += [ops.ReadVariableOp(resource=handle, dtype=dtype) for handle in handles.values()]
    return results


SCRIPTS = [lifetime, scatters, nd_scatters, slice_assignments, optimizers]
