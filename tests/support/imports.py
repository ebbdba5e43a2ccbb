"""Files to import."""

import io
import zipfile
from base64 import b64encode
from pathlib import Path

SAMPLES = Path(__file__).parents[1] / "imports" / "import_samples"
CASES = SAMPLES.with_name("import_cases")


def files_at(root, *names):
    """Each named file, and all the files of each named folder."""
    paths = [path for name in names for path in (root / name, *(root / name).rglob("*")) if path.is_file()]
    return [(path.relative_to(root).as_posix(), path.read_bytes()) for path in paths]


def subagent(name, body="Work.", **keys):
    head = "".join(f"{key}: {value}\n" for key, value in {"name": name, "description": "Helps.", **keys}.items())
    return f"{name}.md", f"---\n{head}---\n{body}\n".encode()


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for path, content in files:
            archive.writestr(path, content)
    return buffer.getvalue()


def as_input(files):
    return [{"path": path, "base64": b64encode(content).decode()} for path, content in files]
