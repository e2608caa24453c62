"""Writing TFRecord files."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from record_files import random_records, write_records
from support import tool

import tfrt
from tfrt.io import TFRecordOptions, TFRecordWriter, readers


def read_by_tensorflow(path, compression=""):
    return list(tf.data.TFRecordDataset(str(path), compression).as_numpy_iterator())


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_tensorflow_reads_what_threads_wrote(tmp_path, compression):
    records = [*random_records(200, 30), *random_records(8, 200_000)]
    with TFRecordWriter(tmp_path / "out", compression) as writer, ThreadPoolExecutor(3) as pool:
        list(pool.map(writer.write, records))
    assert sorted(read_by_tensorflow(tmp_path / "out", compression)) == sorted(records)


def test_the_bytes_are_tensorflows(tmp_path):
    writer = TFRecordWriter(tmp_path / "ours")
    for record in (b"", "é", bytearray(b"a\0"), np.bytes_(b"b"), tfrt.constant(b"c\0")):
        writer.write(record)
    writer.close(), writer.close()
    theirs = write_records(tmp_path / "theirs", [b"", "é".encode(), b"a\0", b"b", b"c\0"])
    assert (tmp_path / "ours").read_bytes() == theirs.read_bytes()
    with pytest.raises(tfrt.Error, match="the writer is closed"):
        writer.write(b"")


def test_the_level_is_used(tmp_path):
    for level in (0, 9):
        with TFRecordWriter(tmp_path / str(level), TFRecordOptions("GZIP", compression_level=level)) as writer:
            writer.write(bytes(10_000))
    assert (tmp_path / "9").stat().st_size < 200 < 10_000 < (tmp_path / "0").stat().st_size


def test_an_unfinished_file_never_appears(tmp_path):
    path = write_records(tmp_path / "out", [b"old"])
    with pytest.raises(KeyError), TFRecordWriter(path) as writer:
        writer.write(b"new"), writer.flush()
        assert read_by_tensorflow(path) == [b"old"]
        raise KeyError
    writer.close()
    with pytest.warns(RuntimeWarning, match="never closed"):
        TFRecordWriter(path).write(b"new")
    assert (read_by_tensorflow(path), os.listdir(tmp_path)) == ([b"old"], ["out"])


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no device that is always full")
def test_a_failed_write_fails_the_close_too():
    writer = TFRecordWriter("/dev/full")
    with pytest.raises(tfrt.Error, match="No space left"):
        writer.write(bytes(100_000))
    with pytest.raises(tfrt.Error, match="an earlier write failed"):
        writer.close()


def test_of_two_writers_the_last_to_close_wins_whole(tmp_path):
    with TFRecordWriter(tmp_path / "out") as first, TFRecordWriter(tmp_path / "out") as second:
        for _ in range(3):
            first.write(b"1" * 10_000), second.write(b"2" * 10_000)
    assert (read_by_tensorflow(tmp_path / "out"), os.listdir(tmp_path)) == ([b"1" * 10_000] * 3, ["out"])


def test_a_killed_writer_leaves_nothing(tmp_path):
    try:
        os.close(os.open(tmp_path, os.O_TMPFILE | os.O_WRONLY))
    except (OSError, AttributeError):
        pytest.skip("this file system has no unnamed files")
    script = "import os, tfrt; w = tfrt.io.TFRecordWriter('out'); w.write(bytes(99_999)); os.kill(os.getpid(), 9)"
    assert (tool("python", "-c", script, cwd=tmp_path, check=False).returncode, os.listdir(tmp_path)) == (-9, [])


@pytest.mark.parametrize("can_link", [True, False])
def test_the_file_is_copied_only_where_it_cannot_be_linked(tmp_path, monkeypatch, can_link):
    def refuse(*_, **__):
        raise PermissionError

    monkeypatch.setattr("shutil.copyfileobj" if can_link else "os.link", refuse)
    with TFRecordWriter(tmp_path / "out") as writer:
        writer.write(b"a")
    assert (read_by_tensorflow(tmp_path / "out"), os.listdir(tmp_path)) == ([b"a"], ["out"])


@pytest.mark.parametrize("path", ["out", "memory://out"])
def test_a_forked_child_leaves_its_parents_writer_alone(tmp_path, path):
    script = f"""if True:
        import os, sys, tfrt
        vars(os).pop("O_TMPFILE", None)  # as on NFS, so that there is a name for the child to remove
        with tfrt.io.TFRecordWriter("{path}") as writer:
            writer.write(b"a")
            if not os.fork():
                try:
                    writer.write(b"child")
                except tfrt.Error as error:
                    sys.exit(print(error.code.name))
            os.wait()
            writer.write(b"b")
        print(list(tfrt.io.readers.RecordReader("{path}")))
    """
    done = tool("python", "-W", "ignore", "-c", script, cwd=tmp_path)
    assert (done.stdout, done.stderr) == (b"FAILED_PRECONDITION\n[b'a', b'b']\n", b"")


def test_mistakes(tmp_path, monkeypatch):
    monkeypatch.setattr(readers, "MAX_RECORD_BYTES", 4)
    with TFRecordWriter(tmp_path / "out", "ZLIB") as writer:
        for call, message in (
            (lambda: writer.write(3), "one string of bytes"),
            (lambda: writer.write(np.array([b"a"])), "one string of bytes"),
            (lambda: writer.write(b"12345"), "at most 4 bytes"),
            (lambda: TFRecordWriter(tmp_path / "no" / "out"), "No such file"),
            (lambda: TFRecordWriter(tmp_path), "Is a directory"),
            (lambda: TFRecordWriter(tmp_path / "out", "AUTO"), "compression_type must be"),
            (lambda: TFRecordOptions("GZIP", compression_level=10), "from 0 to 9"),
        ):
            with pytest.raises(tfrt.Error, match=message):
                call()
    assert read_by_tensorflow(tmp_path / "out", "ZLIB") == []
