"""Joining requests along their first dimension."""

from __future__ import annotations

import asyncio
import functools
from dataclasses import dataclass, field

import numpy as np

from tfrt.errors import Error
from tfrt.model.forms import Shapes
from tfrt.model.model import Model
from tfrt.serving import metrics
from tfrt.serving.settings import Batching
from tfrt.serving.workers import Arrays, Workers

_Key = tuple[str, Shapes]  # the signature, and the shapes of one row


@dataclass(slots=True)
class _Member:
    inputs: Arrays
    rows: int
    # None sends the request off to run alone.
    answer: asyncio.Future[Arrays | None]


@dataclass(slots=True)
class _Batch:
    timer: asyncio.TimerHandle
    members: dict[int, _Member] = field(default_factory=dict)
    rows: int = 0
    task: asyncio.Task[None] | None = None


def _can_join(model: Model, name: str) -> bool:
    """A batch that fails is run again in pieces, so it must have no effects."""
    signature, runner = model.signatures[name], model._runners.get(name)
    shapes = [spec.shape for spec in (*signature.inputs.values(), *signature.outputs.values())]
    return bool(runner and not runner.writes_state and all(shape is None or shape[:1] == (None,) for shape in shapes))


class Batcher:
    def __init__(self, model: Model, name: str, workers: Workers, limits: Batching) -> None:
        self._workers = workers
        self._limits = limits
        self._joinable = {signature for signature in model.signatures if _can_join(model, signature)}
        self._open: dict[_Key, _Batch] = {}
        self._sizes = metrics.batch_rows.labels(name)
        self._splits = metrics.split_batches.labels(name)

    async def run(self, inputs: Arrays, signature: str) -> Arrays:
        counts = {len(array) if array.ndim else 0 for array in inputs.values()}
        rows = counts.pop() if len(counts) == 1 else 0
        outputs = None
        if signature in self._joinable and 0 < rows < self._limits.max_rows:
            outputs = await self._join(inputs, signature, rows)
        return await self._workers.run(inputs, signature) if outputs is None else outputs

    async def _join(self, inputs: Arrays, signature: str, rows: int) -> Arrays | None:
        loop, key = asyncio.get_running_loop(), (signature, tuple([array.shape[1:] for array in inputs.values()]))
        if key in self._open and self._open[key].rows + rows > self._limits.max_rows:
            self._start(key)
        if key not in self._open:
            self._open[key] = _Batch(loop.call_later(self._limits.wait_seconds, self._start, key))
        batch, member = self._open[key], _Member(inputs, rows, loop.create_future())
        batch.members[id(member)] = member
        batch.rows += rows
        if batch.rows == self._limits.max_rows:
            self._start(key)
        try:
            return await member.answer
        except asyncio.CancelledError:
            del batch.members[id(member)]
            batch.rows -= rows
            if not batch.members and batch.task:
                batch.task.cancel()
            elif not batch.members:
                self._open.pop(key).timer.cancel()
            raise

    def _start(self, key: _Key) -> None:
        batch = self._open.pop(key)
        batch.timer.cancel()
        batch.task = asyncio.create_task(self._answer(list(batch.members.values()), key[0]))
        batch.task.add_done_callback(functools.partial(_dismiss, batch))

    async def _answer(self, members: list[_Member], signature: str) -> None:
        total = sum(member.rows for member in members)
        self._sizes.observe(total)
        if len(members) == 1:
            return
        try:
            joined = {key: np.concatenate([member.inputs[key] for member in members]) for key in members[0].inputs}
            outputs = await self._workers.run(joined, signature)
        except (Error, MemoryError):
            self._splits.inc()
            return
        if any(array.shape[:1] != (total,) for array in outputs.values()):
            self._joinable.discard(signature)
            self._splits.inc()
            return
        end = 0
        for member in members:
            start, end = end, end + member.rows
            if not member.answer.done():
                member.answer.set_result({key: array[start:end] for key, array in outputs.items()})


def _dismiss(batch: _Batch, _: object) -> None:
    for member in batch.members.values():
        if not member.answer.done():
            member.answer.set_result(None)
