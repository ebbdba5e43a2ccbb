"""Finds the skill among uploaded files."""

from collections.abc import Iterable
from dataclasses import dataclass
from posixpath import basename, dirname

from retinue.catalog.skills.manifest import Manifest, read_manifest
from retinue.catalog.skills.rules import MANIFEST, check_extent, is_manifest, name_from, plain_path
from retinue.core.problems import Code, refusal
from retinue.core.wording import counted

_LITTER = frozenset({"__MACOSX", ".DS_Store", ".git", "Thumbs.db", "desktop.ini", "__pycache__"})


@dataclass(frozen=True)
class Folder:
    name: str  # Empty if neither the front matter nor the folder gives a usable one.
    manifest: Manifest
    files: dict[str, bytes]  # All but SKILL.md.
    warnings: list[str]


def read_folder(uploaded: Iterable[tuple[str, bytes]]) -> Folder:
    found = _collect(uploaded)
    top, *nested = _manifests(found)
    manifest = read_manifest(found.pop(top))
    root = top.removesuffix(basename(top))
    files = {path.removeprefix(root): content for path, content in found.items() if path.startswith(root)}
    folder = basename(dirname(top))
    name = name_from(manifest.name) or name_from(folder)

    warnings = list(manifest.warnings)
    if not manifest.name:
        warnings.append("The front matter has no name.")
    elif manifest.name != name:
        warnings.append(f'The name "{manifest.name}" should be lower-case letters, digits and hyphens.')
    if manifest.name and folder and manifest.name != folder:
        warnings.append(f'The name "{manifest.name}" is unlike that of its folder, "{folder}".')
    if basename(top) != MANIFEST:
        warnings.append(f"{basename(top)} was read as {MANIFEST}.")
    if outside := len(found) - len(files):
        warnings.append(f"Left out, for being outside {root}: {counted(outside, 'file')}.")
    if inside := [path for path in nested if path.startswith(root)]:
        warnings.append(f"A skill inside this one is kept as plain files: {inside[0].removeprefix(root)}.")
    return Folder(name, manifest, files, warnings)


def _collect(uploaded: Iterable[tuple[str, bytes]]) -> dict[str, bytes]:
    found: dict[str, bytes] = {}
    size = 0
    for written, content in uploaded:
        path = plain_path(written)
        if _LITTER.intersection(path.split("/")) or basename(path).startswith("._"):
            continue
        if path in found:
            raise refusal(Code.INVALID, f'"{path}" is there twice.', "files")
        found[path] = content
        size += len(content)
        check_extent(len(found), size)
    return found


def _manifests(paths: Iterable[str]) -> list[str]:
    """Return the paths of the SKILL.md files, the outermost first.

    Refuse if there is none, or several are outermost.
    """
    found = sorted((path.count("/"), path) for path in paths if is_manifest(basename(path)))
    if not found:
        raise refusal(Code.INVALID, f"There is no {MANIFEST} in the upload.", "files")
    if len(found) > 1 and found[0][0] == found[1][0]:
        message = f"There are several skills here, such as {found[0][1]} and {found[1][1]}. Upload one at a time."
        raise refusal(Code.INVALID, message, "files")
    return [path for _, path in found]
