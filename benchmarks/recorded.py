"""Races tfrt and TensorFlow on every recorded case in a folder: `python benchmarks/recorded.py FOLDER [WORD ...]`.

A case is a `case*.json` that names a model, its signature or outputs, and .npz files of inputs. TensorFlow runs a
version 2 model through `tf.saved_model.load`, and any other, or one that this refuses, in a session. The two take
turns, and the figures are medians over passes through the case's calls. The exit status is 1 if tfrt is ever slower.
"""

import json
import os
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path

os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"

import numpy as np
import tensorflow as tf
from google.protobuf import text_format
from tensorflow.core.protobuf.meta_graph_pb2 import AssetFileDef

import tfrt

Arrays = dict[str, np.ndarray]
ROUNDS, TURN_SECONDS, PAUSE_SECONDS = 5, 0.05, 0.02
v1 = tf.compat.v1


def read_inputs(path: Path) -> Arrays:
    """A string tensor is stored as its joined bytes, and their lengths under NAME.lengths."""
    arrays = dict(np.load(path))
    for name in [name for name in arrays if f"{name}.lengths" in arrays]:
        lengths = arrays.pop(f"{name}.lengths")
        strings = [piece.tobytes() for piece in np.split(arrays[name], lengths.cumsum())[:-1]]
        arrays[name] = np.array(strings, object).reshape(lengths.shape)
    return arrays


def open_frozen_graph(path: Path, outputs: list[str]) -> Callable[[Arrays], object]:
    graph, session = v1.GraphDef(), v1.Session(graph=tf.Graph())
    text_format.Parse(path.read_text(), graph) if path.suffix == ".pbtxt" else graph.ParseFromString(path.read_bytes())
    with session.graph.as_default():
        tf.import_graph_def(graph, name="")
    return lambda inputs: session.run(outputs, inputs)


def tensor_names(infos: dict) -> dict[str, str]:
    names = {key: info.name for key, info in infos.items() if info.name}
    for key, info in infos.items():
        for part in () if info.name else ("indices", "values", "dense_shape"):
            names[f"{key}.{part}"] = getattr(info.coo_sparse, f"{part}_tensor_name")
    return names


def open_tensorflow(path: Path, case: dict) -> Callable[[Arrays], object]:
    if case.get("outputs"):
        return open_frozen_graph(path, case["outputs"])
    session = v1.Session(graph=tf.Graph())
    with session.graph.as_default():
        graph = v1.saved_model.load(session, case["tags"], str(path))
        if not {"legacy_init_op", "saved_model_main_op", "__saved_model_init_op"} & {
            *graph.collection_def,
            *graph.signature_def,
        }:
            assets = [
                AssetFileDef.FromString(item.value)
                for item in graph.collection_def["saved_model_assets"].any_list.value
            ]
            session.run(
                v1.tables_initializer(), {a.tensor_info.name: str(path / "assets" / a.filename) for a in assets}
            )
    if graph.HasField("object_graph_def"):
        try:
            model = tf.saved_model.load(str(path), case["tags"])
        except Exception as error:
            print(f"tf.saved_model.load refuses {path}: {str(error)[:80]}", file=sys.stderr)
        else:
            return lambda inputs: [value.numpy() for value in model.signatures[case["signature"]](**inputs).values()]
    signature = graph.signature_def[case["signature"]]
    feeds, fetches = tensor_names(signature.inputs), list(tensor_names(signature.outputs).values())
    return lambda inputs: session.run(fetches, {feeds[name]: array for name, array in inputs.items()})


def race(path: Path) -> list[float]:
    """The seconds that a call takes in tfrt and in TensorFlow."""
    case = json.loads(path.read_text())
    calls = [read_inputs(path.parent / call["inputs"]) for call in case["calls"]]
    model = tfrt.load(path.parent / case["model"], case["tags"], case.get("outputs"))
    runners = [lambda inputs: model.run(inputs, case["signature"]), open_tensorflow(path.parent / case["model"], case)]
    latencies = [[], []]
    for turn in range(1 + ROUNDS):
        for run, times in zip(runners, latencies, strict=True):
            time.sleep(PAUSE_SECONDS)
            deadline, passes = time.perf_counter() + TURN_SECONDS, []
            while (start := time.perf_counter()) < deadline or len(passes) < 3:
                for inputs in calls:
                    run(inputs)
                passes.append((time.perf_counter() - start) / len(calls))
            times += passes if turn else []
    return list(map(statistics.median, latencies))


def main(folder: Path, words: list[str]) -> int:
    warnings.simplefilter("ignore")
    tf.get_logger().setLevel("ERROR")
    print("| Case | tfrt | TensorFlow | Ratio |\n|---|---|---|---|")
    ratios = []
    for path in sorted(folder.rglob("case*.json")):
        if not words or any(word in str(path) for word in words):
            ours, theirs = race(path)
            ratios.append(ours / theirs)
            name = path.parent.name + path.stem.removeprefix("case")
            print(f"| {name} | {ours * 1e6:.0f} us | {theirs * 1e6:.0f} us | {ratios[-1]:.2f} |", flush=True)
    print(f"{len(ratios)} cases: median ratio {statistics.median(ratios):.2f}, worst {max(ratios):.2f}")
    return int(max(ratios) > 1)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]) if sys.argv[1:] else __doc__)
