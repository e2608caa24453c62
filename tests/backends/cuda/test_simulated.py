import shutil
import sys
from pathlib import Path

import pytest
from support import ROOT, tool


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("c++"), reason="it needs Linux and a C++ compiler")
def test_the_driver_over_stand_ins_for_nvidias_libraries():
    """In another process, because an open device stays open."""
    tests = Path(__file__).with_name("simulated.py")
    done = tool("python", "-m", "pytest", "-q", "-p", "no:cacheprovider", tests, check=False, cwd=ROOT)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()
