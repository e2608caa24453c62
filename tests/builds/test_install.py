"""Installing as a user does, in clean environments outside the checkout. The git URL gives what is committed.

PYTHONS lists the interpreters to try. Without it, micromamba fetches the oldest that tfrt supports and the newest.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile

import pytest
from support import DIGITS, ROOT

pytestmark = pytest.mark.timeout(3600)

SEVEN = DIGITS.parent / "seven.png"
PYTHONS = os.environ.get("PYTHONS", "").split() or ["python=3.11", "python"]
on_one_python = pytest.mark.parametrize("python", PYTHONS[:1], indirect=True)


class Environment:
    """A new virtual environment, whose commands run in its own folder and see no other's."""

    def __init__(self, python, folder):
        self.folder = folder
        subprocess.run([python, "-m", "venv", folder], check=True)
        self.variables = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
        self.variables["PATH"] = f"{folder}/bin:/usr/local/bin:/usr/bin:/bin"
        self.variables["PIP_CACHE_DIR"] = str(folder.parent / "pip")
        if ccache := shutil.which("ccache"):  # the builds differ little, apart from their temporary folders
            self.variables |= {"CMAKE_CXX_COMPILER_LAUNCHER": ccache, "CCACHE_BASEDIR": "/tmp"}
            self.variables |= {"CCACHE_NOHASHDIR": "1", "SKBUILD_BUILD_DIR": "build"}

    def run(self, *command, fails=False, **variables):
        options = {"cwd": self.folder, "env": self.variables | variables, "capture_output": True, "text": True}
        done = subprocess.run(list(map(str, command)), **options)
        assert bool(done.returncode) == fails, done.stdout + done.stderr
        return done.stdout + done.stderr if fails else done.stdout

    def install(self, *requirements):
        self.run("pip", "install", "--no-compile", *requirements)
        return self

    def assert_reads_a_seven(self):
        assert "largest: 7 (0.9997)" in self.run("tfrt", "run", DIGITS, "--input", SEVEN)
        assert self.run("python", "-c", "import tfrt; print(tfrt.__file__)").startswith(str(self.folder))


@pytest.fixture(scope="session", params=PYTHONS)
def python(request, tmp_path_factory):
    if "PYTHONS" in os.environ:
        return shutil.which(request.param)
    assert shutil.which("micromamba"), "install micromamba, or set PYTHONS"
    folder = tmp_path_factory.mktemp("python") / "prefix"
    subprocess.run(["micromamba", "create", "-qy", "-p", folder, "-c", "conda-forge", request.param], check=True)
    return folder / "bin/python"


@pytest.fixture
def clean(python, tmp_path):
    return Environment(python, tmp_path.with_name(f"{tmp_path.name} é"))


@pytest.fixture(scope="session")
def sdist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    script = "import sys, scikit_build_core.build as backend; backend.build_sdist(sys.argv[1])"
    subprocess.run([sys.executable, "-c", script, folder], cwd=ROOT, check=True)
    return next(folder.glob("*.tar.gz"))


@pytest.fixture(scope="session")
def from_sdist(python, sdist, tmp_path_factory):
    return Environment(python, tmp_path_factory.mktemp("from_sdist")).install(f"{sdist}[images]")


@pytest.fixture(scope="session")
def wheel(from_sdist, sdist):
    from_sdist.run("pip", "wheel", "--no-deps", sdist)  # pip has kept the one that it built
    return next(from_sdist.folder.glob("tfrt-*.whl"))


def test_from_an_sdist(from_sdist):
    from_sdist.assert_reads_a_seven()


def test_from_a_wheel_without_a_compiler(clean, wheel):
    clean.variables["CXX"] = "/bin/false"
    clean.install(f"{wheel}[images]").assert_reads_a_seven()


def test_from_a_git_url(clean):
    url = ROOT.as_uri().replace("file://", "file://localhost")  # pip 24.0 refuses a URL without a host
    clean.install(f"tfrt[images] @ git+{url}").assert_reads_a_seven()


def test_the_wheel_is_small_and_has_the_package_with_its_types(wheel):
    print(wheel.name, wheel.stat().st_size, "bytes")
    assert wheel.stat().st_size < 15_000_000
    names = {name for name in zipfile.ZipFile(wheel).namelist() if not name.endswith("/") and ".dist-info/" not in name}
    tracked = subprocess.check_output(["git", "ls-files"], cwd=ROOT / "src", text=True).splitlines()
    assert {"tfrt/py.typed", "tfrt/_native.pyi", "tfrt/raw_ops.pyi", *tracked} <= names
    (untracked,) = names - set(tracked)
    assert re.fullmatch(r"tfrt/_native\..*\.so", untracked)


@on_one_python
@pytest.mark.parametrize(
    ("compiler", "problem"),
    [("exit 127", "No working C++ compiler"), ('exec g++ -U__GNUC__ -D__GNUC__=9 "$@"', "is version 9.")],
    ids=["missing", "old"],
)
def test_an_unfit_compiler_is_named_with_what_to_install(clean, sdist, compiler, problem):
    (clean.folder / "bin/c++").write_text(f"#!/bin/sh\n{compiler}\n")
    (clean.folder / "bin/c++").chmod(0o755)
    output = " ".join(clean.run("pip", "install", "--no-deps", sdist, fails=True, CXX="c++").split())
    assert problem in output and "apt install g++" in output


@on_one_python
def test_each_missing_extra_names_a_command_that_mends_it(clean, wheel):
    def advice(*command):
        output = clean.run(*command, fails=True)
        assert "ImportError" not in output and "ModuleNotFoundError" not in output
        return shlex.split(re.search(r"pip install( '[^']+')+", output)[0])[2:]

    clean.install(wheel)
    image = ["tfrt", "run", DIGITS, "--input", SEVEN]
    remote = ["python", "-c", "import tfrt; tfrt.io.TFRecordWriter('memory://records').close()"]
    (clean.folder / "join.py").write_text("import tfrt; tfrt.distributed.initialize().shutdown()")
    pod = ["tfrt", "launch", "-n", 2, "join.py"]
    machines = ["tfrt", "launch", "--hosts", "localhost", "-n", 2, "join.py"]
    for command in (image, remote, pod, machines):
        clean.install(*advice(*command)).run(*command)

    serve = ["tfrt", "serve", clean.folder / "no_model", "--rest-port", 0, "--grpc-port", 0]
    assert "no_model" in clean.install(*advice(*serve)).run(*serve, fails=True)
    # CUDA's libraries are gigabytes, so this one is only read.
    assert re.match(r"cupy|tfrt\[cuda\]", advice("tfrt", "devices", "--check", "cuda")[0])
