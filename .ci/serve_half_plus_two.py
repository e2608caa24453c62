"""TensorFlow Serving's own example, against `tfrt serve`: `serve_half_plus_two.py MODEL`."""

import sys

from model_server import serving

with serving(sys.argv[1], "--name", "half_plus_two") as server:
    reply = server.request("/v1/models/half_plus_two:predict", {"instances": [1.0, 2.0, 5.0]})
    assert reply == (200, {"predictions": [2.5, 3.0, 4.5]}), reply
    request = {"signature_name": "regress_x_to_y", "examples": [{"x": 1.0}, {"x": 2.0}]}
    reply = server.request("/v1/models/half_plus_two:regress", request)
    assert reply == (200, {"results": [2.5, 3.0]}), reply
