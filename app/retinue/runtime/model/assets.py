"""An agent's binary instruction files, read as attachments are."""

from collections import OrderedDict
from dataclasses import replace

from retinue.conversations.uploads import Upload, read_upload
from retinue.core.problems import Refused
from retinue.runtime.attempt.attempt import Attempt
from retinue.runtime.file_forms import require_usable
from retinue.runtime.snapshots import asset_of

REMEMBERED = 32
_PATH = "instruction_files"

# Reading a document takes a process of its own, and every run of an agent has the same ones.
_read: OrderedDict[tuple[str, str], Upload] = OrderedDict()


async def assets_of(attempt: Attempt) -> list[Upload]:
    """Return the run's binary instruction files. If the model can't be given one, refuse before it is asked."""
    assets = []
    for part in (part for part in attempt.snapshot.instructions if part.is_asset):
        key = (part.source, part.hash)
        asset = _read.pop(key, None)
        if asset is None:
            path, content = await attempt.read(asset_of, part)
            asset = await read_upload(path, content, _PATH)
            asset = replace(asset, part=replace(asset.part, id=part.source, name=path))
        assets.append(asset)
        _read[key] = asset
        if len(_read) > REMEMBERED:
            _read.popitem(last=False)
    try:
        require_usable(attempt.snapshot.model, [asset.part for asset in assets])
    except Refused as refused:
        raise Refused(*(replace(problem, path=_PATH) for problem in refused.problems)) from None
    return assets
