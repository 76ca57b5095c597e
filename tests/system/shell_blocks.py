"""Runs the `sh` blocks of a page as its reader would: in order, in one shell, beside a copy of examples/."""

import re
import shutil

from tests.services import wait_for
from tests.system.deployment import PATIENCE_S, ROOT


def shell_blocks(page):
    return re.findall(r"(?ms)^```sh\n(.*?)^```$", (ROOT / page).read_text())


def run_blocks(site, blocks):
    """What they printed. Only the port differs from the page; what they leave running ends with `site`."""
    shutil.copytree(ROOT / "examples", site.folder / "examples", dirs_exist_ok=True)
    script = "".join(blocks).replace("8080", str(site.port))
    shell = site.spawn(["bash", "-e", "-o", "pipefail", "-c", script])
    wait_for(lambda: shell.process.poll() is not None, 2 * PATIENCE_S, "the page's commands")
    assert shell.process.returncode == 0, shell.log
    return shell.log
