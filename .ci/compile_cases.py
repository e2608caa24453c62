"""Copies a folder of recorded cases, with each model replaced by what `tfrt compile` makes of it."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

source, target = map(Path, sys.argv[1:])
for path in sorted(source.rglob("case*.json")):
    case, folder = json.loads(path.read_text()), target / path.parent.relative_to(source)
    folder.mkdir(parents=True, exist_ok=True)
    for name in (name for call in case["calls"] for name in call.values()):
        shutil.copyfile(path.parent / name, folder / name)
    flags = ["--tags", ",".join(case["tags"])] if case["tags"] else []
    flags += [f"--fetch={name}" for name in case.get("outputs") or ()]
    compiled = f"{path.stem}.bef"
    command = ["tfrt", "compile", path.parent / case["model"], *flags, "-o", folder / compiled]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    (folder / path.name).write_text(json.dumps(case | {"model": compiled, "tags": None, "outputs": None}))
