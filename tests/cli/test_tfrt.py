"""The `tfrt` command."""

import json
import re

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from support import DIGITS, EXAMPLES, export, tool

import tfrt
from tfrt.cli.input_files import read_inputs
from tfrt.corert.spec import TensorSpec

SEVEN = EXAMPLES / "digits" / "seven.png"
MATRIX = [[1.5, -2, 3], [0.25, 5, 6]]


def spec(shape, dtype=np.float32):
    return {"x": TensorSpec(shape, dtype)}


def read_file(folder, name, content, specs):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_inputs(specs, [f"x={folder / name}"], None)["x"].tolist()


@pytest.fixture(scope="module")
def labeller(tmp_path_factory):
    specs = ("name", (None,), tf.string), ("size", (None,))
    return export(
        tmp_path_factory.mktemp("labeller"), lambda name, size: {"label": name + "!", "file": 2 * size}, *specs
    )


def test_the_demo_names_its_digit():
    assert re.search(r"largest: 7 \(0\.99", tool("tfrt", "run", DIGITS, "--input", SEVEN).stdout.decode())


def test_literals_in_and_files_out(labeller, tmp_path):
    for name in ("out.npz", "out.json"):
        done = tool("tfrt", "run", labeller, "--input", "name=a=é", "--input", "size=1.5", "--output", tmp_path / name)
    assert "label: string[1]\n  ['a=é!']" in done.stdout.decode()
    assert json.loads((tmp_path / "out.json").read_text()) == {"file": [3], "label": ["a=é!"]}
    assert {name: array.tolist() for name, array in np.load(tmp_path / "out.npz").items()} == {
        "file": [3],
        "label": ["a=é!".encode()],
    }


@pytest.mark.parametrize("name", ["in.npz", "in.json", "in.csv"])
def test_all_inputs_from_one_file(labeller, tmp_path, name):
    np.savez(tmp_path / "in.npz", name=["a,b", "c"], size=[1, 2])
    (tmp_path / "in.json").write_text('{"name": ["a,b", "c"], "size": [1, 2]}')
    (tmp_path / "in.csv").write_text('Sizes\n\nsize,other,name\n1,x,"a,b"\n2,y,c\n')
    assert (
        tool("tfrt", "run", labeller, "--inputs", tmp_path / name).stdout
        == b"file: float32[2]\n  [2., 4.]\nlabel: string[2]\n  ['a,b!', 'c!']\n"
    )


@pytest.mark.parametrize(
    "content",
    [
        "1.5,-2,3\n0.25,5,6",
        '\ufeffa,b,c\r\n"1.5", \N{MINUS SIGN}2 ,3\r\n\r\n.25,5,6e0\r\n,,\r\n',
        "Readings, raw\na;b;c;\n1,5;-2;3;\n0,25;5;6;\n",
        "1.5,,-2,3\n0.25,,5,6\n",
        "sep=|\n1.5|-2|3\n0.25|5|6\n",
        "# note\n1.5  -2 3\n0.25 5 6\n",
        ",a,b,c\n0,1.5,-2,3\n1,0.25,5,6\n",
        "1.5\t-2\t3\n0.25\t5\t6\n".encode("utf-16"),
    ],
)
def test_tables_as_people_save_them(tmp_path, content):
    assert read_file(tmp_path, "x.CSV", content, spec((None, 3))) == MATRIX


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("x.csv", "1,2,3\n4,5\n", r"x\.csv:2: there are 2 columns, but line 1 has 3"),
        ("x.csv", "1,2,3\n4,,6\n", r"x\.csv:2: column 2 must be a number, but is ''"),
        ("x.csv", "1,n/a,3\n4,5,6\n", r"x\.csv:1: column 2 must be a number"),
        ("x.csv", "1,2,3\n#DIV/0!,5,6\n", r"x\.csv:2: column 1 must be a number"),
        ("x.csv", "#N/A\n2\n3\n", r"x\.csv:1: column 1 must be a number"),
        ("x.csv", "1,234;2;3\n", "no thousands separator"),
        ("x.csv", "0,1,2\n1.5,2.5,3.5\n", "may be column numbers or data"),
        ("x.csv", b"caf\xe9\n1,2,3", r"x\.csv:1: the text is not UTF-8"),
        ("x.csv", "", "has no row of numbers"),
        ("x.json", "[1, 2", r"x\.json is not valid JSON"),
        ("x.json", "[" * 100000, "is not valid JSON"),
        ("x.json", '{"a": 1, "b": 2}', "none of them is named 'x'"),
        ("x.npy", b"\x93NUMPY\1\0", "cannot read"),
        ("x.npz", b"not a zip", "is not a NumPy file"),
    ],
)
def test_a_file_that_cannot_be_read_for_sure_is_refused(tmp_path, name, content, message):
    with pytest.raises(tfrt.Error, match=message):
        read_file(tmp_path, name, content, spec((None, 3)))


def test_a_pickle_is_never_opened(tmp_path):
    np.save(tmp_path / "x.npy", np.array([{}], object))
    with pytest.raises(tfrt.Error, match="cannot read"):
        read_inputs(spec(None), [str(tmp_path / "x.npy")], None)


@pytest.mark.parametrize(
    ("text", "shape", "expected"),
    [
        ("1,2 3", (None, 3), [[1, 2, 3]]),
        ("[[1], [2]]", None, [[1], [2]]),
        ("-4", (), -4),
        ("1,2", (None, 1), [[1], [2]]),
    ],
)
def test_literal_numbers(text, shape, expected):
    assert read_inputs(spec(shape), [text], None)["x"].tolist() == expected


def test_text_files_and_encoded_images_for_string_inputs(tmp_path):
    assert read_file(tmp_path, "x.txt", "\ufeffone, two\r\nthree\r\n", spec((None,), object)) == [b"one, two", b"three"]
    assert read_file(tmp_path, "x.png", b"\x89PNG", spec((None,), object)) == [b"\x89PNG"]


def test_images_are_turned_upright_and_fitted(tmp_path):
    image, exif = Image.fromarray(np.array([[10, 200]], np.uint8)), Image.Exif()
    exif[0x0112] = 6
    image.save(tmp_path / "turned.png", exif=exif)
    Image.new("RGBA", (4, 4), (0, 0, 0, 0)).save(tmp_path / "clear.png")
    Image.fromarray(np.array([[0x1234]], np.uint16)).save(tmp_path / "deep.png")

    def pixels(name, shape):
        return read_inputs(spec(shape), [str(tmp_path / name)], None)["x"].tolist()

    assert pixels("turned.png", (None, None, None, 3)) == [[[[10] * 3], [[200] * 3]]]
    assert pixels("clear.png", (None, 1, 2, 1)) == [[[[255], [255]]]]
    assert pixels("deep.png", (None, 1, 1, 1)) == [[[[0x12]]]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "absent"], "cannot read 'absent': No such file or directory"),
        (["run", SEVEN], "seven.png' is not a model"),
        (["run", DIGITS], "takes the inputs ['image'], but was given []"),
        (["run", DIGITS, "--input", "picture=1"], "one of the names ['image']"),
        (["run", DIGITS, "--input", "image=absent.npy"], "cannot read 'absent.npy'"),
        (["run", DIGITS, "--input", "image=seven"], "must be numbers, a JSON array or a file"),
        (["run", DIGITS, "--input", "1,2,3"], "must have shape [?, 8, 8, 1], but has [3]"),
        (["compile", DIGITS, "-o", "absent/m.bef"], "cannot write 'absent/m.bef'"),
        (["run", EXAMPLES / "fib.mlir"], "function 'fib' takes (i32), but was given 0 arguments"),
    ],
)
def test_a_mistake_gives_one_line_and_a_failing_status(arguments, message):
    done = tool("tfrt", *arguments, check=False)
    assert (done.returncode, done.stdout, done.stderr.count(b"\n")) == (1, b"", 1)
    assert message in done.stderr.decode()


def test_programs_run_and_show():
    assert tool("tfrt", "run", EXAMPLES / "fib.mlir", "--input", "20").stdout == b"output_0: 6765\n"
    assert tool("tfrt", "show", EXAMPLES / "fib.mlir").stdout == b"function fib(i32) -> i32\n"


def test_show(tmp_path):
    text = tool("tfrt", "show", DIGITS).stdout.decode()
    assert "input  image: float32 [?, 8, 8, 1]" in text and "Conv2D 2" in text
    done = tool("tfrt", "show", export(tmp_path, lambda x: tf.raw_ops.Dawsn(x=x, name="g"), ("x", None)), check=False)
    assert done.returncode == 1 and done.stdout.endswith(b"unsupported ops\n    Dawsn: 1 node, such as 'g'\n")


def test_bench_reports_latency_and_each_node():
    text = tool("tfrt", "bench", DIGITS, "--batch", "3", "--seconds", "0", "--profile").stdout.decode()
    assert "image: float32[3, 8, 8, 1]" in text and "1 runs: median" in text
    assert len(re.findall(r"_FusedConv2D +\S*conv2d", text)) == 2
