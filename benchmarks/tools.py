"""Times the tools: translating large functions against xDSL's parser, and starting against importing NumPy.

    python benchmarks/tools.py

Every figure is the fastest of several interleaved runs of a whole process, start-up included. xDSL, which takes much
longer, runs once.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

BIN = Path(sys.executable).parent
SIZES = (25_000, 50_000, 100_000)
XDSL = """
import sys
from xdsl.context import Context
from xdsl.dialects.builtin import Builtin
from xdsl.dialects.func import Func
from xdsl.parser import Parser
context = Context(allow_unregistered=True)
context.load_dialect(Builtin), context.load_dialect(Func)
Parser(context, open(sys.argv[1]).read()).parse_module()
"""


def program(size: int) -> str:
    """Each sum uses two earlier values, and every tenth op is a new constant."""
    lines = [
        f"%v{i} = tfrt.constant.i32 {i}" if i % 10 == 0 else f"%v{i} = tfrt.add.i32 %v{i - 1}, %v{i // 2}"
        for i in range(size)
    ]
    return "\n  ".join(["func.func @main() -> i32 {", *lines, f"tfrt.return %v{size - 1} : i32\n}}\n"])


def fastest(commands: dict[str, list[object]], runs: int) -> dict[str, float]:
    times = {name: [] for name in commands}
    for _ in range(runs):
        for name, command in commands.items():
            start = time.perf_counter()
            subprocess.run(list(map(str, command)), stdout=subprocess.DEVNULL, check=True)
            times[name].append(time.perf_counter() - start)
    return {name: min(listed) for name, listed in times.items()}


def time_translation(folder: Path) -> None:
    translate, generic = [BIN / "tfrt_translate", "-mlir-to-bef"], folder / "generic.mlir"
    for size in SIZES:
        (folder / f"{size}.mlir").write_text(program(size))
    subprocess.run(
        [BIN / "tfrt_opt", "-mlir-print-op-generic", folder / f"{SIZES[-1]}.mlir", "-o", generic], check=True
    )
    commands = {f"{size:,} ops": [*translate, folder / f"{size}.mlir"] for size in SIZES}
    times = fastest(commands | {f"{SIZES[-1]:,} ops, generic form": [*translate, generic]}, 3)
    (theirs,) = fastest({"xDSL": [sys.executable, "-c", XDSL, generic]}, 1).values()
    print(f"xDSL parses the generic form of {SIZES[-1]:,} ops in {theirs:.2f} s")
    for (name, seconds), size in zip(times.items(), (*SIZES, SIZES[-1]), strict=True):
        ratio = f", {seconds / theirs:.2f} of xDSL's time" if size == SIZES[-1] else ""
        print(f"tfrt_translate, {name}: {seconds:.2f} s, {seconds / size * 1e6:.1f} us an op{ratio}")


def time_start(folder: Path) -> None:
    (folder / "empty.mlir").write_text("func.func @main() {\n  tfrt.return\n}\n")
    subprocess.run(
        [BIN / "tfrt_translate", "-mlir-to-bef", folder / "empty.mlir", "-o", folder / "empty.bef"], check=True
    )
    commands = {"ours": [BIN / "bef_executor", folder / "empty.bef"], "numpy": [sys.executable, "-c", "import numpy"]}
    ours, numpy = fastest(commands, 20).values()
    print(f"bef_executor starts in {ours * 1e3:.0f} ms, {ours / numpy:.2f} of the {numpy * 1e3:.0f} ms to import NumPy")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        time_start(Path(scratch))
        time_translation(Path(scratch))
