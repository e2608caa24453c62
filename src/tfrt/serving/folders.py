"""The versions that are on disk. Everything here blocks."""

from __future__ import annotations

import contextlib
import itertools
import os
import re

from tfrt.errors import Code, Error, from_os_error
from tfrt.model.paths import GRAPH_FILES

_VERSION = re.compile(r"([0-9]{1,18})(\.bef)?")
_MOST_STAMPED_FOLDERS = 256


def holds_versions(path: str) -> bool:
    return os.path.isdir(path) and not any(os.path.exists(os.path.join(path, name)) for name in GRAPH_FILES)


def find_versions(path: str) -> dict[int, str]:
    """The path of each version. A model that is not in a folder of versions is version 1."""
    if os.path.exists(path) and not holds_versions(path):
        return {1: path}
    try:
        names = sorted(os.listdir(path), reverse=True)
    except OSError as error:
        raise from_os_error(error, f"read '{path}'") from None
    except UnicodeEncodeError:
        raise Error(f"cannot read {path!a}: the locale's encoding cannot spell it") from None
    found = {int(match[1]): os.path.join(path, name) for name in names if (match := _VERSION.fullmatch(name))}
    if not found:
        raise Error(f"'{path}' has no {GRAPH_FILES[0]}, nor a numbered version such as 1/ or 1.bef", Code.NOT_FOUND)
    return found


def stamp(path: str) -> int:
    """A number that changes while the version is being copied."""
    walk = itertools.islice(os.walk(path), _MOST_STAMPED_FOLDERS)
    entries = set()
    for file in [os.path.join(folder, name) for folder, _, names in walk for name in names] or [path]:
        with contextlib.suppress(OSError):
            status = os.stat(file)
            entries.add((file, status.st_size, status.st_mtime_ns))
    return hash(frozenset(entries))
