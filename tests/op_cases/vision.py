"""Detection, image processing, and the convolutions, pools and gradients beyond the most common."""

import numpy as np
from support import randoms as f

from op_cases import COMPLEX, EDGES, FLOATS, case, i

KERNELS = ["lanczos1", "lanczos3", "lanczos5", "gaussian", "box", "triangle", "keyscubic", "mitchellcubic"]


def r(values):
    return np.array(values, np.float32)


def boxes(*shape, seed=0):
    return 0.5 + 0.3 * f(*shape, 4, seed=seed)


def window(ksize, stride, padding, rank=2):
    return {"strides": [1, *[stride] * rank, 1], "padding": padding} | ({"ksize": [1, *ksize, 1]} if ksize else {})


def pooled(size, taps, stride, padding):
    return -(-(size if padding == "SAME" else size - taps + 1) // stride)


def sweep(seed):
    random = np.random.default_rng(seed)
    height, width, rows, columns, stride = map(int, random.integers([4, 4, 1, 1, 1], [10, 10, 5, 5, 4]))
    padding, size = ("SAME", "VALID")[seed % 2], i(random.integers(1, 14, 2))
    image, out = (
        f(2, height, width, 3),
        (2, pooled(height, rows, stride, padding), pooled(width, columns, stride, padding)),
    )
    pool, slide = window((rows, columns), stride, padding), window((), stride, padding)
    yield case("MaxPoolGrad", image.round(), f(*out, 3), f(*out, 3, seed=1), **pool)
    yield case("MaxPoolWithArgmax", image.round(), include_batch_in_index=seed < 4, **pool)
    yield case("MaxPoolV2", image, i(pool["ksize"]), i(pool["strides"]), padding=padding)
    yield case("AvgPoolGrad", i(image.shape), f(*out, 3), **pool)
    filter = f(rows, columns, 3, 1 + seed // 4)
    gradient = f(*out, 3 * filter.shape[3])
    yield case("DepthwiseConv2dNativeBackpropInput", i(image.shape), filter, gradient, **slide)
    yield case("DepthwiseConv2dNativeBackpropFilter", image, i(filter.shape), gradient, **slide)
    yield case("Dilation2D", image, f(2, 3, 3), rates=[1, 2, 1, 1], **slide)
    yield case("ExtractImagePatches", image, ksizes=[1, 2, columns, 1], rates=[1, 2, 1, 1], **slide)
    for name in ("ResizeBilinear", "ResizeBicubic", "ResizeNearestNeighbor"):
        yield case(name, image, size, half_pixel_centers=seed < 4)
    yield case("ResizeArea", image, size, align_corners=seed < 3)
    for kernel in KERNELS[seed % 2 :: 2]:
        scale, shift = r(size / [height, width]), f(2, seed=seed) * (seed % 3)
        yield case("ScaleAndTranslate", image, size, scale, shift, kernel_type=kernel, antialias=seed < 5)
    for method in ("bilinear", "nearest"):
        crops = boxes(5, seed=seed), i([0, 1, 1, 0, 1]), size
        yield case("CropAndResize", image, *crops, method=method, extrapolation_value=float(seed))
        transforms = r([1, 0, 0, 0, 1, 0, 0, 0]) + f(1 + seed // 4, 8, seed=seed) * r([1, 1, 9, 1, 1, 9, 0.01, 0.01])
        options = {"interpolation": method.upper(), "fill_mode": ("CONSTANT", "NEAREST", "REFLECT", "WRAP")[seed % 4]}
        yield case("ImageProjectiveTransformV3", image, transforms, size, r(2), **options)
    count = (1, 7, 60, 500)[seed % 4]
    found, overlap, cutoff = (boxes(count, seed=seed), f(count), i(5 + 40 * seed)), r(seed / 8), r(seed / 4 - 1)
    yield case("NonMaxSuppression", *found, iou_threshold=seed / 8)
    yield case("NonMaxSuppressionV2", *found, overlap)
    yield case("NonMaxSuppressionV3", found[0].round(1), found[1].round(1), found[2], overlap, cutoff)
    yield case("NonMaxSuppressionV4", *found, overlap, cutoff, pad_to_max_output_size=seed < 4)
    for sigma in (0, 0.4):
        yield case("NonMaxSuppressionV5", *found, overlap, cutoff, r(sigma), pad_to_max_output_size=seed < 4)
    by_class = boxes(2, count, 4 if seed % 3 else 1), f(2, count, 4), i(1 + seed), i(12), overlap, cutoff
    yield case("CombinedNonMaxSuppression", *by_class, pad_per_class=seed < 4, clip_boxes=seed % 2 == 0)
    yield case(
        "CTCGreedyDecoder",
        f(9, 3, 4, seed=seed).round(),
        i([9, seed, 0]),
        merge_repeated=seed < 5,
        blank_index=seed - 4,
    )
    yield case("LRN", 3 * f(2, 3, 2, 1 + 3 * seed), depth_radius=seed % 5, alpha=0.3, bias=2.0, beta=(1 + seed % 4) / 4)


IMAGE, VOLUME, BYTES = f(2, 6, 5, 4), f(2, 5, 6, 4, 3), (40 * np.abs(f(2, 6, 5, 3))).astype(np.uint8)
COLOURS = np.concatenate([np.abs(f(2, 9, 3)) / 4, r([[[0, 0, 0], [1, 1, 1], [1, 1, 0]]] * 2)], 1)
STATISTICS = f(4), f(4, seed=1), f(4, seed=2), np.abs(f(4, seed=3))
VOLUME_WINDOWS = [(1, "SAME"), (2, "SAME"), (2, "VALID")]
ACROSS_CHANNELS = {"ksize": [1, 1, 1, 2], "strides": [1, 1, 1, 2], "padding": "VALID"}
GRADIENTS = [
    "Relu6Grad",
    "EluGrad",
    "SeluGrad",
    "LeakyReluGrad",
    "SoftplusGrad",
    "SqrtGrad",
    "RsqrtGrad",
    "ReciprocalGrad",
]
SHIFT = r([[1, 0, 0.5, 0, 1, -1.5, 0, 0]])

ACCEPTED = [
    *(row for seed in range(8) for row in sweep(seed)),
    case("NonMaxSuppressionV3", boxes(0), f(0), i(3), r(0.5), r(0)),
    case("NonMaxSuppressionV3", boxes(16), EDGES, i(0), r(0.5), r(0)),
    case("NonMaxSuppressionV3", boxes(16), EDGES, i(16), r(0.5), r(-np.inf)),
    case("NonMaxSuppressionV2", boxes(16), EDGES, i(16), r(1)),
    case("NonMaxSuppressionV2", boxes(9).astype(np.float16), f(9, dtype=np.float16), i(9), r(0.2)),
    case("NonMaxSuppressionV5", boxes(0), f(0), i(3), r(0.5), r(0), r(0.5)),
    case("CombinedNonMaxSuppression", boxes(2, 0, 1), f(2, 0, 3), i(2), i(3), r(0.5), r(0)),
    case("CropAndResize", BYTES, r([[0, 0, 1, 1], [1, 1, 0, 0]]), i([0, 1]), i([7, 1])),
    case("CropAndResize", IMAGE, boxes(0), i([]), i([2, 2])),
    case("CTCGreedyDecoder", f(3, 2, 1, dtype=np.float64), i([3, 2])),
    *(
        case("ImageProjectiveTransformV3", BYTES, SHIFT, i([6, 5]), r(9), interpolation=kind)
        for kind in ("NEAREST", "BILINEAR")
    ),
    *(
        case(name, image, i([2, 9]))
        for name in ("ResizeBilinear", "ResizeBicubic", "ResizeArea")
        for image in (BYTES, f(0, 2, 2, 1))
    ),
    case("ResizeBilinear", BYTES, i([6, 5])),
    *(case("L2Loss", f(3, 5, dtype=dtype)) for dtype in FLOATS),
    case("L2Loss", f(0)),
    case("L2Loss", r([1.6e19, 1.6e19])),
    case("LRN", IMAGE),
    case("LRN", f(0, 2, 2, 3)),
    case("MaxPool", IMAGE.astype(np.float64), **ACROSS_CHANNELS),
    case("MaxPoolV2", IMAGE, i([1, 1, 1, 4]), i([1, 1, 1, 4]), padding="SAME"),
    case("MaxPool", np.full((1, 3, 3, 1), -np.inf), **window((2, 2), 1, "VALID")),
    case("MaxPool", IMAGE, **ACROSS_CHANNELS),
    case("MaxPool", np.full((1, 3, 3, 1), -np.inf, np.float32), **window((2, 2), 1, "VALID")),
    case("MaxPool", BYTES, **window((2, 3), 2, "SAME")),
    *(case(name, IMAGE, **window((30, 9), 2, "SAME")) for name in ("MaxPool", "AvgPool", "MaxPoolWithArgmax")),
    case("MaxPoolWithArgmax", BYTES // 40, **window((3, 3), 1, "SAME")),
    case("MaxPoolGrad", f(0, 4, 4, 2), f(0, 2, 2, 2), f(0, 2, 2, 2), **window((2, 2), 2, "VALID")),
    *(
        case(name, VOLUME, **window((2, 3, 2), *each, 3))
        for name in ("MaxPool3D", "AvgPool3D")
        for each in VOLUME_WINDOWS
    ),
    *(
        case(name, VOLUME, f(2, 3, 2, 3, 4), **window((), *each, 3))
        for name in ("Conv3D", "Conv")
        for each in VOLUME_WINDOWS
    ),
    case("Conv", VOLUME, f(2, 3, 3, 4), batch_dims=2, **window((), 2, "SAME")),
    case("Conv3DBackpropInputV2", i(VOLUME.shape), f(2, 3, 2, 3, 4), f(2, 3, 3, 2, 4), **window((), 2, "SAME", 3)),
    case("Conv2DBackpropInput", i([6, 5]), f(3, 3, 4, 2), f(2, 3, 3, 2), **window((), 2, "SAME")),
    case("Conv2DBackpropInput", i([0, 6, 5, 4]), f(3, 3, 4, 2), f(0, 3, 3, 2), **window((), 2, "SAME")),
    case("Conv2DBackpropFilter", f(0, 6, 5, 4), i([3, 3, 4, 2]), f(0, 3, 3, 2), **window((), 2, "SAME")),
    case("Dilation2D", BYTES.astype(np.int32), i([[[1, -2, 3]] * 2] * 2), rates=[1, 1, 1, 1], **window((), 1, "SAME")),
    *(
        case(name, IMAGE, *STATISTICS, is_training=training, compared=slice(3))
        for name in ("FusedBatchNorm", "FusedBatchNormV2")
        for training in (False, True)
    ),
    case("FusedBatchNormV3", f(2, 4, 3, 2, 3), *STATISTICS, data_format="NCDHW", compared=slice(3)),
    case("FusedBatchNormV3", f(2, 2, 3, 2, 4), *STATISTICS, data_format="NDHWC", compared=slice(3)),
    case(
        "FusedBatchNormGradV3",
        f(2, 4, 3, 5),
        f(2, 4, 3, 5, seed=1),
        *STATISTICS[1:],
        f(),
        data_format="NCHW",
        compared=slice(3),
    ),
    case("BiasAddV1", IMAGE, f(4)),
    *(
        case(name, image)
        for name in ("RGBToHSV", "HSVToRGB")
        for image in (COLOURS, COLOURS[0, 0].astype(float), f(0, 3))
    ),
    *(
        case(name, COLOURS, r(amount))
        for name in ("AdjustHue", "AdjustSaturation", "AdjustContrastv2")
        for amount in (-0.7, 0.2, 1.6)
    ),
    case("AdjustHue", f(2, 4, 3), r(0.3)),
    case("AdjustSaturation", f(2, 4, 3), r(0.3)),
    case("AdjustContrastv2", IMAGE, r(2)),
    *(case(name, f(3, 5, dtype=dtype), f(3, 5, seed=1, dtype=dtype)) for name in GRADIENTS for dtype in FLOATS),
    *(case(name, f(15), EDGES[:15]) for name in GRADIENTS),
    *(case(name, COMPLEX, COMPLEX[::-1].copy()) for name in GRADIENTS[-3:]),
]

REFUSED = [
    case("NonMaxSuppressionV2", boxes(3), f(2), i(3), r(0.5)),
    case("NonMaxSuppressionV2", boxes(3), f(3), i(3), r(1.5)),
    case("NonMaxSuppressionV3", boxes(3), f(3), i([3]), r(0.5), r(0)),
    case("NonMaxSuppressionV3", boxes(3), f(3), i(-1), r(0.5), r(0)),
    case("NonMaxSuppressionV5", boxes(3), f(3), i(3), r(0.5), r(0), r(-1)),
    case("CombinedNonMaxSuppression", boxes(1, 3, 2), f(1, 3, 3), i(2), i(3), r(0.5), r(0)),
    case("CombinedNonMaxSuppression", boxes(1, 3, 1), f(1, 3, 3), i(2), i(0), r(0.5), r(0)),
    *(case("CropAndResize", IMAGE, boxes(1), i([index]), i([2, 2])) for index in (-1, 2)),
    case("CropAndResize", IMAGE, boxes(1), i([0]), i([0, 2])),
    case("CropAndResize", IMAGE, r([[0, 0, np.nan, 1]]), i([0]), i([2, 2])),
    case("CTCGreedyDecoder", f(3, 2, 4), i([4, 1])),
    case("CTCGreedyDecoder", f(3, 2, 4), i([3, 1]), blank_index=4),
    case("CTCGreedyDecoder", f(0, 2, 4), i([0, 0])),
    case("LRN", f(2, 3)),
    case("MaxPool", f(1, 2, 2, 3, dtype=np.float64), **ACROSS_CHANNELS),
    case("MaxPoolV2", IMAGE, i([1, 0, 1, 1]), i([1, 1, 1, 1]), padding="SAME"),
    case("MaxPoolGrad", IMAGE, IMAGE, IMAGE, **window((2, 2), 2, "VALID")),
    case("MaxPool3D", IMAGE, **window((2, 2, 2), 1, "SAME", 3)),
    case("Conv3D", VOLUME, f(2, 2, 2, 2, 4), **window((), 1, "SAME", 3)),
    case("Dilation2D", IMAGE, f(2, 2, 3), rates=[1, 1, 1, 1], **window((), 1, "SAME")),
    case("ScaleAndTranslate", IMAGE, i([2, 2]), r([1, 0]), r([0, 0])),
    case("ImageProjectiveTransformV3", IMAGE, f(3, 8), i([2, 2]), r(0), interpolation="NEAREST"),
    case("ResizeArea", IMAGE, i([2, -1])),
    case("RGBToHSV", IMAGE),
    case("AdjustHue", f(2, 3), r(0)),
    case("EluGrad", f(2), f(3)),
]
