"""Where the template, the handlers and the example are: inside an installed wheel, or in the checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent

ROOT = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parents[1]
TEMPLATE = ROOT / "template.yaml"
SHOP = ROOT / "examples" / "shop"
