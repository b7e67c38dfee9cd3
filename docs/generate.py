"""Rewrites the parts of the docs that are made from the code. Tests fail while they are out of date."""

import re
from pathlib import Path

from callgate.domain.transitions import diagram

DOCS = Path(__file__).parent

if __name__ == "__main__":
    page = DOCS / "architecture.md"
    page.write_text(re.sub(r"stateDiagram.*?(?=\n```)", diagram(), page.read_text(), count=1, flags=re.DOTALL))
