"""Draw the README's picture from a real job: `python -m tools.draw_show NAME`."""

import io
import os
import re
import subprocess
import sys
from pathlib import Path

from rich.console import Console
from rich.text import Text

COLUMNS = 120
PICTURE = Path(__file__).resolve().parents[1] / "docs" / "show.svg"


def main(name: str) -> None:
    env = os.environ | {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": str(COLUMNS)}
    command = [sys.executable, "-P", "-m", "jobs", "show", name]
    shown = subprocess.check_output(command, env=env, text=True)
    console = Console(file=io.StringIO(), record=True, width=COLUMNS)
    console.print(Text.from_ansi(f"$ amlstack show {name}\n{shown.rstrip()}"))
    picture = console.export_svg(title="", unique_id="show")
    # Where Braille comes from another font than spaces, only its own blank is as wide as it.
    dotted = r">[^<]*[\u2801-\u28ff][^<]*<"
    picture = re.sub(dotted, lambda row: row[0].replace("&#160;", "\u2800"), picture)
    # The viewer's own fonts will do, and GitHub would fetch none.
    PICTURE.write_text(re.sub(r"(?s)\s*@font-face \{.*?\}|\s*<!--.*?-->", "", picture))


if __name__ == "__main__":
    main(sys.argv[1])
