import numpy as np
import pytest

import tfrt
from tfrt.distributed.credentials import Credentials
from tfrt.distributed.rpc import Client, Message, Server


@pytest.fixture
def echo():
    server = Server("127.0.0.1:0", Credentials("right"), "test.Echo", {"Echo": lambda request, _: request})
    yield server.address
    server.close()


@pytest.mark.parametrize("sizes", [[], [0], [3, 0, 5], [1 << 20], [1 << 20, 1], [5_000_001, 7, 1 << 21]])
def test_buffers_cross_intact(echo, sizes):
    buffers = [np.random.default_rng(size).bytes(size) for size in sizes]
    reply = Client(echo, Credentials("right"), "test.Echo", "echo").call("Echo", Message({"a": "\n"}, buffers), 20)
    assert reply.header == {"a": "\n"}
    assert [bytes(buffer) for buffer in reply.buffers] == buffers


def test_a_wrong_secret_is_refused(echo):
    with pytest.raises(tfrt.Error, match=f"echo, at {echo}: the secret") as caught:
        Client(echo, Credentials("wrong"), "test.Echo", "echo").call("Echo", Message(), 20)
    assert caught.value.code.name == "UNAUTHENTICATED"
