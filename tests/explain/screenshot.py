"""Makes docs/images/explain.png, or a picture of any page.

PYTHONPATH=tests python -m explain.screenshot [PAGE.html PICTURE.png HEIGHT]
"""

import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from explain.browser import run_chromium

from tilewright.cli import main

HERE = Path(__file__).parent


def screenshot(page, picture, height):
    run_chromium(Path(page), f"--screenshot={picture}", f"--window-size=1280,{height}")


if __name__ == "__main__":
    if sys.argv[1:]:
        screenshot(*sys.argv[1:])
    else:
        with tempfile.TemporaryDirectory() as folder, chdir(HERE):
            main(["explain", "attention.mlir", "-o", f"{folder}/page.html"], standalone_mode=False)
            screenshot(f"{folder}/page.html", "../../docs/images/explain.png", 905)
