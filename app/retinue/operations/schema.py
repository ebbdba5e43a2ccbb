from importlib import import_module
from pathlib import Path

_PACKAGE = Path(__file__).parent.parent


def declare_tables() -> None:
    """A table joins the schema when its module is imported, and some packages are imported only on first use."""
    for file in sorted(_PACKAGE.rglob("tables.py")):
        import_module(".".join(file.relative_to(_PACKAGE.parent).with_suffix("").parts))
