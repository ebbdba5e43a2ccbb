"""The checks that need no database."""

import os
import shutil
from collections.abc import Callable, Iterator
from difflib import get_close_matches
from ipaddress import ip_address
from pathlib import Path

from retinue.core import resources
from retinue.core.net.addresses import is_address
from retinue.core.settings import Settings
from retinue.operations.doctor.findings import Finding, failed, ok, warning

LOW_DISK = 2**30
FULL_DISK = 50 * 2**20
# These are no settings, but certain commands read them.
_OTHER_VARIABLES = ("NEW_SECRET_KEY", "IDENTITY_TOKEN")


def check_variables(_: Settings) -> Iterator[Finding]:
    known = [*(name.upper() for name in Settings.model_fields), *_OTHER_VARIABLES]
    given = sorted(name.upper().removeprefix("RETINUE_") for name in os.environ if name.upper().startswith("RETINUE_"))
    for name in given:
        if name not in known:
            like = get_close_matches(name, known, 1)
            fix = f"Did you mean RETINUE_{like[0]}?" if like else "Remove it, unless a document uses it as a variable."
            yield warning(f"RETINUE_{name} is not a setting.", fix)


def check_files(_: Settings) -> Iterator[Finding]:
    needed = (resources.TEMPLATES, resources.MIGRATIONS, resources.STATIC / "vendor" / "htmx.min.js")
    if missing := [str(path) for path in needed if not path.exists()]:
        yield failed(f"The pages or the migrations lack {', '.join(missing)}.", "Install Retinue again.")
    else:
        yield ok("The templates, browser libraries and migrations are installed.")


def check_data_folder(settings: Settings) -> Iterator[Finding]:
    data = settings.data
    nearest = _nearest_existing(data)
    if not nearest.is_dir():
        yield failed(f"{nearest} is not a folder.", "Set RETINUE_DATA to a folder.")
    elif not os.access(nearest, os.R_OK | os.W_OK | os.X_OK):
        yield failed(f"This user can't write to {nearest}.", "Run Retinue as its owner, or change its owner.")
    elif nearest != data:
        yield warning(
            f"{data} does not exist.", "`retinue serve` makes it. If you have one elsewhere, set RETINUE_DATA."
        )
    elif is_open_to_others(data):
        yield warning(f"Other users of this machine can look into {data}.", f"Run `chmod 700` on {data}.")
    else:
        yield ok(f"{data} is writable and private.")


def check_disk(settings: Settings) -> Iterator[Finding]:
    free = shutil.disk_usage(_nearest_existing(settings.data)).free
    message = f"{free / 2**30:,.2f} GiB are free for the data folder."
    if free < LOW_DISK:
        yield (failed if free < FULL_DISK else warning)(
            message, "Free some space, or keep conversations for less time."
        )
    else:
        yield ok(message)


def check_workspaces(settings: Settings) -> Iterator[Finding]:
    for root in settings.workspace_roots:
        if not root.is_dir():
            yield failed(f"{root} is not a folder.", "Make it, or take it out of RETINUE_WORKSPACE_ROOTS.")
        elif settings.data.is_relative_to(root):
            yield warning(f"{root} contains the data folder.", "Name a narrower folder in RETINUE_WORKSPACE_ROOTS.")
        else:
            yield ok(f"{root} is there.")


def check_address(begins_own_paths: Callable[[str], bool], settings: Settings) -> Iterator[Finding]:
    public = settings.public_url
    if any(network.prefixlen == 0 for network in settings.trusted_proxies):
        cause = "Every address is a trusted proxy, so a visitor can name any address and get round the rates."
        yield warning(cause, "List only your proxies in RETINUE_TRUSTED_PROXIES.")
    if public is None:
        yield ok("No RETINUE_PUBLIC_URL is set, so the server answers to localhost and bare addresses only.")
        return
    host = (public.host or "").strip("[]")
    if public.scheme == "http" and not (ip_address(host).is_loopback if is_address(host) else host == "localhost"):
        cause = f"{public} has no TLS, so passwords and tokens cross the network in the clear."
        yield warning(cause, "Put a reverse proxy with TLS before the server, and give its https:// address.")
    else:
        yield ok(f"People use {public}")
    if (public.scheme == "https" or settings.path_prefix) and not settings.trusted_proxies:
        cause = "No proxy is trusted, so all visitors share the proxy's address and its rates."
        yield warning(cause, "Put the proxy's address in RETINUE_TRUSTED_PROXIES.")
    if (prefix := settings.path_prefix) and begins_own_paths(prefix):
        fix = f"Have the proxy keep the prefix, or send `X-Forwarded-Prefix: {prefix}` if it strips it."
        yield warning(f"Some of Retinue's own paths also begin as {prefix} does.", fix)


def is_open_to_others(path: Path) -> bool:
    return os.name == "posix" and bool(path.stat().st_mode & 0o007)


def _nearest_existing(path: Path) -> Path:
    return next(place for place in (path, *path.parents) if os.path.exists(place))  # noqa: PTH110 (Path's may raise.)
