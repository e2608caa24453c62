"""One real server, driven by plain HTTP and by TensorFlow Serving's own stubs."""

import base64
import contextlib
import gzip
import json
import shutil
import ssl
import subprocess
from http.client import HTTPSConnection

import grpc
import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import json_format
from grpc_health.v1 import health_pb2, health_pb2_grpc
from hypothesis import given, settings
from hypothesis import strategies as st
from model_server import serving
from support import eventually, randoms, tool
from tensorflow_serving.apis import (
    classification_pb2,
    get_model_metadata_pb2,
    get_model_status_pb2,
    inference_pb2,
    model_service_pb2_grpc,
    predict_pb2,
    prediction_service_pb2_grpc,
    regression_pb2,
)

DTYPES = "bool uint8 int8 int16 uint32 int32 int64 uint64 float16 bfloat16 float32 float64 complex64 string".split()  # noqa: SIM905
PREDICT = "/v1/models/m:predict"
Status = grpc.StatusCode


def save_model(folder):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        x, y = v1.placeholder(tf.float32, [None, 2], "x"), v1.placeholder(tf.int64, [None], "y")
        text, records, steps = (v1.placeholder(*spec) for spec in [(tf.string, [None])] * 2 + [(tf.int64, [])])
        features = {"a": tf.io.FixedLenFeature([1], tf.float32), "b": tf.io.FixedLenFeature([1], tf.int64, [0])}
        parsed = tf.io.parse_example(records, features | {"c": tf.io.FixedLenFeature([1], tf.string, ["yes"])})
        value = parsed["a"] + tf.cast(parsed["b"], tf.float32)
        utils = v1.saved_model.signature_def_utils
        predict = utils.predict_signature_def
        signatures = {
            "serving_default": predict({"x": x}, {"y": x * 2}),
            "two": predict({"x": x, "y": y}, {"sum": tf.reduce_sum(x, 1), "next": y + 1}),
            "total": predict({"x": x}, {"total": tf.reduce_sum(x)}),
            "text": predict({"text": text}, {"loud": text + "!", "same_bytes": tf.identity(text)}),
            "slow": predict({"n": steps}, {"n": tf.while_loop(lambda i: i < steps, lambda i: i + 1, [steps * 0])[0]}),
            "regress": utils.regression_signature_def(records, value),
            "classify": utils.classification_signature_def(
                records, tf.concat([parsed["c"], parsed["c"] + "?"], 1), tf.concat([value, -value], 1)
            ),
        }
        for name in DTYPES:
            given = v1.placeholder(name)
            signatures[name] = predict({"x": given}, {"y": tf.identity(given)})
        builder = v1.saved_model.Builder(str(folder))
        builder.add_meta_graph_and_variables(session, ["serve"], signatures)
        builder.save()
    return signatures


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("served")


@pytest.fixture(scope="module")
def signatures(folder):
    return save_model(folder / "m" / "7")


@pytest.fixture(scope="module")
def server(folder, signatures):
    tool("tfrt", "compile", folder / "m" / "7", "-o", folder / "compiled.bef")
    (folder / "config").write_text(
        f"""model_config_list {{
            config {{ name: "m" base_path: "{folder}/m" version_labels {{ key: "stable" value: 7 }} }}
            config {{ name: "compiled" base_path: "{folder}/compiled.bef" }} }}"""
    )
    with serving("--model_config_file", folder / "config", "--max-queue", 2) as server:
        yield server
        assert "Traceback" not in server.log


@pytest.fixture(scope="module")
def channel(server):
    with server.channel() as channel:
        yield channel


@pytest.fixture
def stub(channel):
    return prediction_service_pb2_grpc.PredictionServiceStub(channel)


def spec(signature="", name="m", **fields):
    return {"name": name, "signature_name": signature, **fields}


def predict_request(signature="", output_filter=(), **inputs):
    tensors = {key: tensor(value) for key, value in inputs.items()}
    return predict_pb2.PredictRequest(model_spec=spec(signature), inputs=tensors, output_filter=output_filter)


def tensor(value):
    return value if isinstance(value, dict) else tf.make_tensor_proto(value)


def raw(dtype, *shape, **fields):
    return {"dtype": f"DT_{dtype}", "tensor_shape": {"dim": [{"size": size} for size in shape]}, **fields}


def failure(call, request, **options):
    with pytest.raises(grpc.RpcError) as caught:
        call(request, **options)
    return caught.value.code()


def metric(server, prefix):
    lines = server.request("/monitoring/prometheus/metrics")[1].splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith(prefix))


def queued(server):
    return metric(server, "tfrt_serving_queued_requests")


def b64(data):
    return {"b64": base64.b64encode(data).decode()}


@pytest.mark.parametrize(
    ("request_body", "reply"),
    [
        ({"instances": [[1, 2.5], [3, 4]]}, {"predictions": [[2, 5], [6, 8]]}),
        ({"instances": [{"x": [1, 2]}]}, {"predictions": [[2, 4]]}),
        ({"inputs": [[1, 2]]}, {"outputs": [[2, 4]]}),
        ({"inputs": {"x": [[1, 2]]}}, {"outputs": [[2, 4]]}),
        ({"signature_name": "total", "inputs": [[1, 2]]}, {"outputs": 3}),
        (
            {"signature_name": "two", "instances": [{"x": [1, 2], "y": 2**62}, {"y": 0, "x": [3, 4]}]},
            {"predictions": [{"sum": 3, "next": 2**62 + 1}, {"sum": 7, "next": 1}]},
        ),
        ({"signature_name": "two", "inputs": {"x": [[1, 2]], "y": [1, 2]}}, {"outputs": {"sum": [3], "next": [2, 3]}}),
        (
            {"signature_name": "text", "instances": [b64(b"\xff\0"), 'é"[' * 40]},
            {
                "predictions": [
                    {"loud": b64(b"\xff\0!"), "same_bytes": b64(b"\xff\0")},
                    {"loud": 'é"[' * 40 + "!", "same_bytes": b64('é"['.encode() * 40)},
                ]
            },
        ),
        ({"signature_name": "float32", "inputs": [1e39, -(10**39)]}, {"outputs": [np.inf, -np.inf]}),
        ({"signature_name": "bool", "inputs": [True, False]}, {"outputs": [True, False]}),
        ({"signature_name": "uint64", "inputs": 2**64 - 1}, {"outputs": 2**64 - 1}),
        ({"signature_name": "bfloat16", "inputs": [0.5]}, {"outputs": [0.5]}),
        ({"signature_name": "float32", "inputs": [[], []]}, {"outputs": [[], []]}),
    ],
)
def test_rest_predict(server, request_body, reply):
    assert server.request(PREDICT, request_body) == (200, reply)


@given(st.lists(st.floats(width=32), max_size=8))
@settings(max_examples=50)
def test_floats_survive_json(server, values):
    values = [*values, np.nan, np.inf, -np.inf]
    reply = server.request(PREDICT, {"signature_name": "float32", "instances": values})[1]
    np.testing.assert_array_equal(np.float32(reply["predictions"]), np.float32(values))


def test_large_gzip_body(server):
    x = randoms(140_000, 2)
    body = gzip.compress(json.dumps({"instances": x.tolist()}).encode(), 1)
    reply = server.request(PREDICT, body, {"Content-Encoding": "gzip"})[1]
    np.testing.assert_array_equal(np.float32(reply["predictions"]), x * 2)


@pytest.mark.parametrize("name", ["m", "compiled"])
def test_rest_classify_and_regress(server, name):
    request = {"context": {"b": 10}, "examples": [{"a": 1.5}, {"a": [2.0], "c": b64(b"no")}]}
    reply = server.request(f"/v1/models/{name}:regress", request | {"signature_name": "regress"})
    assert reply == (200, {"results": [11.5, 12]})
    reply = server.request(f"/v1/models/{name}:classify", request | {"signature_name": "classify"})
    assert reply == (200, {"results": [[["yes", 11.5], ["yes?", -11.5]], [["no", 12], ["no?", -12]]]})


@pytest.mark.parametrize(
    ("path", "status"),
    [("m/versions/7", 200), ("m/labels/stable", 200), ("m/versions/8", 404), ("m/labels/x", 400), ("other", 404)],
)
def test_versions_and_labels_in_the_path(server, path, status):
    for suffix, body in [("", None), ("/metadata", None), (":predict", {"inputs": [[1, 2]]})]:
        assert server.request(f"/v1/models/{path}{suffix}", body)[0] == status


@pytest.mark.parametrize(
    ("verb", "body"),
    [
        *(("predict", text) for text in [b"", b"{", b"[]", b"\xff", b"{}", b"[" * 100_000, b'{"inputs": 1e}']),
        ("predict", {"inputs": [[1, 2]], "instances": [[1, 2]]}),
        *(("predict", {"instances": rows}) for rows in [[], 1, [[1, 2], [3]], [[1, "2"]], [[1, True]], [[1, [2]]]]),
        *(("predict", {"instances": rows}) for rows in [[{"z": 1}], [{"x": [1, 2]}, 3], [[None, 1]], [[10**400, 1]]]),
        *(("predict", {"signature_name": name, "instances": [[1, 2]]}) for name in ["none", 3, "total", "two", "text"]),
        *(("predict", {"signature_name": "int8", "inputs": value}) for value in [128, 1.5]),
        *(("predict", {"signature_name": "string", "inputs": value}) for value in [{"b64": "*"}, "\ud800"]),
        ("predict", {"signature_name": "complex64", "inputs": 1}),
        ("regress", {"examples": [{"a": 1.0}]}),
        *(
            ("regress", {"signature_name": "regress", "examples": examples})
            for examples in [None, [], [1], [{}], [{"a": [[1.0]]}], [{"a": "x"}], [{"b": 2**70}], [{"\ud800": 1}]]
        ),
        ("guess", {}),
    ],
    ids=lambda value: repr(value)[:60],
)
def test_malformed_rest_request(server, verb, body):
    status, reply = server.request(f"/v1/models/m:{verb}", body)
    assert (status, list(reply)) == (400, ["error"])


def test_rest_limits(server):
    with contextlib.closing(server.connect()) as connection:
        connection.send(b"GET /v1/models/m HTTP/1.1\r\nEndless: ".ljust((1 << 20) + 1, b"x"))
        assert connection.sock.recv(12) == b"HTTP/1.1 400"
    assert server.request(PREDICT, b"", {"Content-Length": str(1 << 40)})[0] == 413
    assert server.request(PREDICT, gzip.compress(bytes(65 << 20), 1), {"Content-Encoding": "gzip"})[0] == 413
    assert server.request(PREDICT, b"plain", {"Content-Encoding": "gzip"})[0] == 400
    assert server.request(PREDICT, b"[" + b"[]," * (1 << 22) + b"[]]")[0] == 413
    assert server.request(PREDICT, {"signature_name": "string", "inputs": [""] * 2_100_000})[0] == 413
    assert "nests" in server.request(PREDICT, b'{"a\\\\": ' + b"[" * 32)[1]["error"]
    multiplied = {"signature_name": "regress", "context": {"c": "x" * 300_000}, "examples": [{}] * 1000}
    assert server.request("/v1/models/m:regress", multiplied)[0] == 413
    assert server.request(PREDICT, {"inputs": [[1, 2]]})[0] == 200


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (2, 3), (0, 2)])
def test_every_dtype_comes_back_as_tensorflow_lists_it(stub, dtype, shape):
    numbers = np.arange(-2, np.prod(shape, dtype=int) - 2).reshape(shape)
    array = (
        numbers.astype(bytes).astype(object) if dtype == "string" else numbers.astype(tf.as_dtype(dtype).as_numpy_dtype)
    )
    reply = stub.Predict(predict_request(dtype, x=array)).outputs["y"]
    assert not reply.tensor_content
    again = stub.Predict(predict_pb2.PredictRequest(model_spec=spec(dtype), inputs={"x": reply})).outputs["y"]
    for result in (reply, again):
        np.testing.assert_array_equal(tf.make_ndarray(result), array, strict=True)


@pytest.mark.parametrize(
    ("signature", "given", "expected"),
    [
        ("float32", raw("FLOAT", 3, float_val=[1, 2]), [1, 2, 2]),
        ("int32", raw("INT32", 2), [0, 0]),
        ("string", raw("STRING", 2, tensor_content=b"\x01\x82\x01a" + b"b" * 130), [b"a", b"b" * 130]),
    ],
)
def test_compact_encodings(stub, signature, given, expected):
    assert tf.make_ndarray(stub.Predict(predict_request(signature, x=given)).outputs["y"]).tolist() == expected


def test_output_filter_and_model_spec(stub):
    request = predict_request("two", ["next"], x=randoms(1, 2), y=np.arange(100_000))
    request.model_spec.version_label = "stable"
    reply = stub.Predict(request)
    assert list(reply.outputs) == ["next"] and reply.outputs["next"].int64_val == list(range(1, 100_001))
    assert (reply.model_spec.name, reply.model_spec.version.value, reply.model_spec.signature_name) == ("m", 7, "two")
    request.model_spec.version.value = 0
    assert failure(stub.Predict, request) == Status.NOT_FOUND


def test_malformed_grpc_requests(stub, channel):
    x = randoms(1, 2)
    for request in [
        predict_pb2.PredictRequest(),
        predict_request(z=x),
        predict_request("none", x=x),
        predict_request("", ["z"], x=x),
        predict_request("", ["y", "y"], x=x),
        predict_request(x=np.zeros((1, 2))),
        predict_request(x=raw("FLOAT", -1, 2)),
        predict_request(x=raw("FLOAT", *[1] * 100)),
        predict_request(x=raw("FLOAT", 1, 2, tensor_content=b"123")),
        predict_request(x=raw("VARIANT")),
        predict_request("string", x=raw("STRING", 2, tensor_content=b"\x05\x05a")),
    ]:
        assert failure(stub.Predict, request) == Status.INVALID_ARGUMENT
    assert (
        failure(channel.unary_unary("/tensorflow.serving.PredictionService/Predict"), b"\xff")
        == Status.INVALID_ARGUMENT
    )
    for request in [
        predict_request(x=raw("FLOAT", 1 << 28, 2)),
        predict_request("string", x=raw("STRING", 30_000_000)),
        predict_request("string", x=raw("STRING", 10_000, string_val=[bytes(100_000)])),
        predict_request("string", x=raw("STRING", string_val=[bytes(65 << 20)])),
    ]:
        assert failure(stub.Predict, request) == Status.RESOURCE_EXHAUSTED
    assert stub.Predict(predict_request(x=x)).outputs["y"].float_val == (x * 2).ravel().tolist()


def test_grpc_classify_regress_and_both(stub):
    examples = [{"features": {"feature": {"a": {"float_list": {"value": [a]}}}}} for a in (1, 2)]
    context = {"features": {"feature": {"b": {"int64_list": {"value": [10]}}}}}
    listed = {"example_list": {"examples": examples}}
    with_context = {"example_list_with_context": {"examples": examples, "context": context}}
    regressed = stub.Regress(regression_pb2.RegressionRequest(model_spec=spec("regress"), input=with_context)).result
    assert [regression.value for regression in regressed.regressions] == [11, 12]
    request = classification_pb2.ClassificationRequest(model_spec=spec("classify"), input=listed)
    classified = stub.Classify(request).result
    assert [(c.label, c.score) for c in classified.classifications[1].classes] == [("yes", 2), ("yes?", -2)]
    tasks = [
        {"model_spec": spec(verb), "method_name": f"tensorflow/serving/{verb}"} for verb in ("classify", "regress")
    ]
    first, second = stub.MultiInference(inference_pb2.MultiInferenceRequest(tasks=tasks, input=listed)).results
    assert first.classification_result == classified and second.regression_result.regressions[1].value == 2
    request.model_spec.signature_name = "regress"
    assert failure(stub.Classify, request) == Status.INVALID_ARGUMENT


@pytest.mark.parametrize("name", ["m", "compiled"])
def test_metadata_is_what_tensorflow_saved(server, stub, signatures, name):
    request = get_model_metadata_pb2.GetModelMetadataRequest(
        model_spec=spec(name=name), metadata_field=["signature_def"]
    )
    over_grpc, over_rest = get_model_metadata_pb2.SignatureDefMap(), get_model_metadata_pb2.SignatureDefMap()
    assert stub.GetModelMetadata(request).metadata["signature_def"].Unpack(over_grpc)
    json_format.ParseDict(server.request(f"/v1/models/{name}/metadata")[1]["metadata"]["signature_def"], over_rest)
    assert dict(over_grpc.signature_def) == dict(over_rest.signature_def) == signatures


def test_status_and_health(server, channel):
    status = {"version": "7", "state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
    assert server.request("/v1/models/m") == (200, {"model_version_status": [status]})
    request = get_model_status_pb2.GetModelStatusRequest(model_spec=spec())
    reply = model_service_pb2_grpc.ModelServiceStub(channel).GetModelStatus(request)
    assert reply == json_format.ParseDict({"model_version_status": [status]}, type(reply)())
    health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
    assert health.status == health.SERVING


def test_deadlines_and_disconnects_stop_the_work_and_overload_is_refused(server, stub):
    endless = predict_request("slow", n=np.int64(2**60))
    assert failure(stub.Predict, endless, timeout=0.1) == Status.DEADLINE_EXCEEDED
    eventually(lambda: queued(server) == 0)
    call, connection = stub.Predict.future(endless), server.connect()
    connection.request("POST", PREDICT, json.dumps({"signature_name": "slow", "inputs": 2**60}))
    eventually(lambda: queued(server) == 2)
    assert server.request(PREDICT, {"signature_name": "slow", "inputs": 1})[0] == 503
    assert failure(stub.Predict, endless) == Status.RESOURCE_EXHAUSTED
    call.cancel(), connection.close()
    eventually(lambda: metric(server, 'tfrt_errors_total{code="CANCELLED"') == 3)
    assert server.request(PREDICT, {"signature_name": "slow", "inputs": 3}) == (200, {"outputs": 3})


def test_rest_deadline_covers_the_run_and_a_body_that_never_comes(folder, signatures):
    with serving(folder / "m", "--rest-timeout-ms", 100) as server:
        assert server.request(PREDICT, {"signature_name": "slow", "inputs": 2**60})[0] == 504
        assert server.request(PREDICT, b"{", {"Content-Length": "100"})[0] == 504


@pytest.mark.skipif(not shutil.which("openssl"), reason="the certificate is made with openssl")
def test_tls_and_token(tmp_path, folder, signatures):
    certificate, key, token = tmp_path / "cert.pem", tmp_path / "key.pem", tmp_path / "token"
    flags = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *flags.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    token.write_text("open-sesame\n")
    with serving(folder / "m", "--tls-cert", certificate, "--tls-key", key, "--token-file", token) as server:
        context = ssl.create_default_context(cafile=certificate)
        connection = HTTPSConnection("127.0.0.1", server.ports["REST"], context=context)
        for header, status in [("", 401), ("Bearer open", 401), ("Bearer open-sesame", 200)]:
            assert server.request(PREDICT, {"inputs": [[1, 2]]}, {"Authorization": header}, connection)[0] == status
        connection.close()
        with pytest.raises(ConnectionError):
            server.request("/v1/models/m")
        trust, request = grpc.ssl_channel_credentials(certificate.read_bytes()), predict_request(x=randoms(1, 2))
        with grpc.secure_channel(
            f"127.0.0.1:{server.ports['gRPC']}", trust, [("grpc.enable_http_proxy", 0)]
        ) as channel:
            call = prediction_service_pb2_grpc.PredictionServiceStub(channel).Predict
            assert failure(call, request) == Status.UNAUTHENTICATED
            assert failure(call, request, metadata=[("authorization", "Bearer open")]) == Status.UNAUTHENTICATED
            assert call(request, metadata=[("authorization", "Bearer open-sesame")]).outputs
