"""Agent Skills: each folder with a SKILL.md."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from posixpath import basename

from retinue.catalog.skills.folder import read_folder
from retinue.catalog.skills.rules import is_manifest
from retinue.imports.formats.reading import Reading, SkillReading, skipping


def take_skills(files: dict[str, bytes]) -> Reading:
    """Read the skills among the files, and remove their files from `files`.

    A SKILL.md that came without a folder is a skill by itself.
    """
    manifests = {path.removesuffix(basename(path)): path for path in files if is_manifest(basename(path))}
    folders: dict[str, dict[str, bytes]] = defaultdict(dict)
    for path in list(files):
        root = "" if is_manifest(path) else next(filter(manifests.__contains__, _folders_of(path)), None)
        if root is not None:
            folders[root][path.removeprefix(root)] = files.pop(path)
    reading = Reading()
    for root, held in folders.items():
        with skipping(reading.skipped, manifests[root]):
            reading.skills.append(read_skill(manifests[root], basename(root.rstrip("/")), held))
    return reading


def read_skill(source: str, folder_name: str, files: Mapping[str, bytes]) -> SkillReading:
    name = folder_name.removesuffix(".zip").removesuffix(".skill").strip(".") or "."
    folder = read_folder((f"{name}/{path}", content) for path, content in files.items())
    return SkillReading(
        source=source,
        name=folder.manifest.name or folder.name,
        aliases=[name, folder.name],
        notes=folder.warnings,
        folder=folder,
    )


def _folders_of(path: str) -> Iterator[str]:
    """Yield the folders that contain the path, the outermost first."""
    return (path[: end + 1] for end, character in enumerate(path) if character == "/")
