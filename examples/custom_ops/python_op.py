"""One op in Python, used eagerly and in a traced function, and one that is asynchronous."""

import asyncio

import numpy as np

import tfrt


@tfrt.extend.register_op("Softclip", metadata=lambda x, limit: x)
def softclip(x, *, limit: float = 1.0):
    """Squeezes x into (-limit, limit)."""
    return limit * np.tanh(x / limit)


@tfrt.extend.register_op("LookUp", metadata=lambda keys: tfrt.TensorSpec(keys.shape, np.float32))
async def look_up(keys):
    await asyncio.sleep(0.01)  # where a database would be asked
    return keys * 10


@tfrt.function
def score(keys):
    return tfrt.raw_ops.Softclip(x=tfrt.raw_ops.LookUp(keys=keys), limit=20)


if __name__ == "__main__":
    print(tfrt.raw_ops.Softclip(x=[0.0, 9.0]).numpy().round(2))
    print(score(np.array([1, 2])).numpy().round(2))
