"""The devices that tests run on where the machine has them."""

import pytest

import tfrt

OPENCL, GPU = "opencl:0", pytest.param("cuda:0", marks=pytest.mark.gpu)


def require(name):
    """Skips the test, saying why, unless the device can be used."""
    try:
        return tfrt.constant(0, device=name).device
    except tfrt.Error as error:
        if error.code is not tfrt.Code.NOT_FOUND:
            raise
        pytest.skip(str(error))
