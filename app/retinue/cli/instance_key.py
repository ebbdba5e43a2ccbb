"""Replacing the instance key."""

import os
from typing import Annotated

import typer

from retinue.core.settings import load_settings
from retinue.core.wording import counted


def rotate_key() -> None:
    """Seal everything with a new instance key: RETINUE_NEW_SECRET_KEY, or a random one. Stop all servers first."""
    import retinue.wiring  # noqa: F401 (It plugs in the hooks.)
    from retinue.core.crypto.instance_key import key_file
    from retinue.operations import rotation

    settings = load_settings()
    count = rotation.rotate_key(settings, os.environ.get("RETINUE_NEW_SECRET_KEY") or None)
    step = "Set RETINUE_SECRET_KEY to it on every server" if settings.secret_key else f"Back up {key_file(settings)}"
    print(f"Sealed {counted(count, 'value')} with the new key. {step}. Earlier backups still need the old key.")


def reset_key(yes: Annotated[bool, typer.Option("--yes", help="Don't ask.")] = False) -> None:
    """Go on without a lost instance key. Deletes all secrets and unsaved drafts."""
    from retinue import wiring

    if not yes:
        typer.confirm("Delete all secrets and unsaved drafts, and use a new key?", abort=True)
    secrets, drafts = wiring.reset_key(load_settings())
    print(f"Deleted {counted(secrets, 'secret')} and {counted(drafts, 'draft')}. Enter the providers' keys again.")
