import re
import shutil
import subprocess
import sys

import pytest

from tests.config.tasks import REPOSITORY


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_unit_passes_verify(tmp_path):
    template = (REPOSITORY / "deploy/tailrace@.service").read_text()
    unit = tmp_path / "tailrace@shop.service"
    # verify wants the programs to exist.
    unit.write_text(re.sub(r"/opt/tailrace/bin/\w+", sys.executable, template))
    result = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    # An unknown key or a bad value is only a warning, with exit code 0.
    assert [line for line in result.stderr.splitlines() if unit.name in line] == []
    assert result.returncode == 0, result.stderr
