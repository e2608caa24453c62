"""Running a version before it takes traffic."""

from __future__ import annotations

from tfrt.serving.servable import Servable


async def warm_up(servable: Servable, path: str) -> None:
    pass
