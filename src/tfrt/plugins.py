"""Installed packages that add ops, kernels or devices. They are looked for the first time that a name is unknown."""

from __future__ import annotations

import threading
import warnings

GROUP = "tfrt.extensions"
_lock = threading.RLock()
_have_loaded = False
failures: list[str] = []


def load_installed() -> None:
    """An entry point is a module, which registers when imported, or a function that does when called."""
    global _have_loaded
    with _lock:
        if _have_loaded:
            return
        _have_loaded = True
        from importlib import metadata

        for entry in metadata.entry_points(group=GROUP):
            try:
                if callable(loaded := entry.load()):
                    loaded()
            except Exception as error:
                message = f"tfrt skipped the extension '{entry.name}' ({entry.value}): {type(error).__name__}: {error}"
                failures.append(message)
                warnings.warn(message, RuntimeWarning, stacklevel=1)
