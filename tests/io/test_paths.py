"""Patterns, and files in fsspec's memory and on a web server."""

import http.server
import re
import sys
import threading
import uuid

import fsspec
import pytest
import tensorflow as tf
from record_files import random_records, write_records

import tfrt
from tfrt import Code
from tfrt.io import TFRecordWriter, glob
from tfrt.io.readers import LineReader, RecordReader

RECORDS = random_records(700, 2000)


@pytest.fixture
def server(tmp_path):
    """Serves `tmp_path`: with ranges under /ranges/, and breaking off under /torn/."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            _, manner, name = self.path.split("/")
            if manner.isdigit() or not (tmp_path / name).exists():
                self.send_error(int(manner) if manner.isdigit() else 404)
                return
            content = (tmp_path / name).read_bytes()
            wanted = manner == "ranges" and re.match(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
            content = content[int(wanted[1]) : int(wanted[2]) + 1] if wanted else content
            self.send_response(206 if wanted else 200)
            if manner != "unsized":
                self.send_header("Content-Length", len(content))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(content[: len(content) // 2] if manner == "torn" else content)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.handle_error = lambda *_: None  # readers hang up early
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}"
        running.shutdown()


def code_of(call):
    with pytest.raises(tfrt.Error) as caught:
        call()
    return caught.value.code


def test_patterns_match_as_in_tensorflow(tmp_path):
    for name in ("x-1", "x-0", "x-10", "y", "odd[1]"):
        (tmp_path / name).touch()
    for pattern in ("x-*", "x-?", "x-[01]", "*", "y", "none*"):
        assert glob(tmp_path / pattern) == sorted(tf.io.gfile.glob(str(tmp_path / pattern)))
    assert glob([f"file://{tmp_path}/y", tmp_path / "odd[1]"]) == [f"{tmp_path}/odd[1]", f"{tmp_path}/y"]


def test_files_in_memory(tmp_path):
    folder = f"memory://{uuid.uuid4()}"
    with TFRecordWriter(f"{folder}/x-0") as writer:
        for record in RECORDS:
            writer.write(record)
        assert glob(f"{folder}/x-*") == []
    with pytest.raises(KeyError), TFRecordWriter(f"{folder}/x-1"):
        raise KeyError
    (url,) = glob(f"{folder}/x-*")
    assert fsspec.filesystem("memory").cat(url) == write_records(tmp_path / "x", RECORDS).read_bytes()
    assert list(zip(RecordReader(url), RecordReader(url), strict=True)) == list(zip(RECORDS, RECORDS, strict=True))
    assert code_of(RecordReader(f"{folder}/none").read) == Code.NOT_FOUND


def test_a_failed_upload_leaves_the_old_file(monkeypatch):
    memory, folder = fsspec.filesystem("memory"), f"memory://{uuid.uuid4()}"
    memory.pipe(f"{folder}/x", b"old")

    def break_off(_, remote):
        remote.write(b"half")
        raise ConnectionResetError("the peer went away")

    monkeypatch.setattr("shutil.copyfileobj", break_off)
    assert code_of(TFRecordWriter(f"{folder}/x").close) == Code.UNAVAILABLE
    assert list(memory.cat(f"{folder}/*").values()) == [b"old"]


@pytest.mark.parametrize(("manner", "compression"), [("ranges", ""), ("whole", ""), ("whole", "GZIP")])
def test_a_web_servers_file_is_read_and_resumed(server, tmp_path, manner, compression):
    write_records(tmp_path / "x", RECORDS, compression)
    (url,) = glob(f"{server}/{manner}/x")
    reader = RecordReader(url, compression)
    done = len(reader.read()) + len(reader.read())
    position = reader.position()
    assert list(reader) == list(RecordReader(url, compression, position=position)) == RECORDS[done:]


def test_a_file_of_unknown_size(server, tmp_path):
    write_records(tmp_path / "x", RECORDS)
    assert list(RecordReader(f"{server}/unsized/x")) == RECORDS


def test_a_servers_failures_are_not_taken_for_damage_or_an_end(server, tmp_path):
    (tmp_path / "x").write_text("line\n" * 1000)
    for manner, code in {"404": Code.NOT_FOUND, "403": Code.PERMISSION_DENIED, "503": Code.UNAVAILABLE}.items():
        assert code_of(LineReader(f"{server}/{manner}/x").read) == code
    assert code_of(lambda: list(LineReader(f"{server}/torn/x", skip_corrupt=True))) == Code.UNAVAILABLE
    assert code_of(lambda: TFRecordWriter(f"{server}/whole/x")) == Code.UNIMPLEMENTED


def test_a_missing_file_system_is_named(monkeypatch):
    with pytest.raises(tfrt.Error, match="no file system for 'unheard://x'"):
        RecordReader("unheard://x").read()
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with pytest.raises(tfrt.Error, match="`remote` extra"):
        glob("memory://x*")
