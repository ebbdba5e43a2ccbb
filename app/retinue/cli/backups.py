"""Backing up, restoring, and moving to PostgreSQL."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from retinue.core.settings import load_settings
from retinue.core.wording import counted


def backup(
    file: Annotated[
        Path | None, typer.Argument(help="A new file, or a folder. By default `backups` in the data folder.")
    ] = None,
    with_key: Annotated[
        bool, typer.Option("--with-key", help="Include the instance key, which opens its secrets.")
    ] = False,
) -> None:
    """Write one snapshot of the installation, also while it serves."""
    from retinue import wiring
    from retinue.core.db import Database
    from retinue.operations.backup import backups_folder, dated, write_backup
    from retinue.operations.recovery.moving import require_installation

    settings = load_settings()
    if file is None or file.is_dir():
        file = (file or backups_folder(settings)) / f"{dated('retinue')}.zip"
    with closing(Database(settings)) as database:
        require_installation(database)
    with wiring.open_database(settings) as database:
        manifest = write_backup(database, file, with_key)
    print(f"Wrote {file}")
    if manifest.holds_key:
        print("It holds the instance key, so whoever has it can read every secret.")
    else:
        print("It does not hold the instance key. Keep a copy of that elsewhere, since a restore needs it.")


def restore(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="A file that `backup` wrote.")],
    replace: Annotated[bool, typer.Option("--replace", help="Set aside the installation that is there.")] = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with pending work. Only if nothing has run since the backup.")
    ] = False,
    reset_key: Annotated[
        bool, typer.Option("--reset-key", help="If its key is lost, go without its secrets and drafts.")
    ] = False,
) -> None:
    """Put a backup in place. Work that was pending in it is given up, so that nothing is done twice."""
    import retinue.wiring  # noqa: F401 (It plugs in the hooks.)
    from retinue.operations.recovery.restore import restore_backup

    restored = restore_backup(load_settings(), file, replace=replace, resume=resume, reset_key=reset_key)
    print(f"Restored the backup of {restored.manifest.created_at:%Y-%m-%d %H:%M} UTC.")
    if restored.given_up:
        given_up = ", ".join(counted(number, kind) for kind, number in restored.given_up.items())
        print(f"Gave up what may have been done since: {given_up}.")
    if restored.set_aside:
        print(f"What was there before is in {restored.set_aside}")
    carried = restored.carried
    if carried.counts:
        kept = ", ".join(counted(number, kind) for kind, number in carried.counts.items())
        print(f"Kept out what has been shut out since: {kept}.")
    if not carried.is_complete:
        print("No database here knows all that was revoked since, so every sign-in has been ended.")
        print("Shares, secrets, switches and grants are as they were then, and all of these work. Review them:")
    for line in carried.to_review:
        print(f"- {line}")


def migrate_data(
    url: Annotated[
        str | None, typer.Argument(help="An empty PostgreSQL database. By default RETINUE_DATABASE_URL.")
    ] = None,
) -> None:
    """Move the installation from SQLite to PostgreSQL."""
    import retinue.wiring  # noqa: F401 (It plugs in the hooks.)
    from retinue.operations.recovery.moving import move_to_postgres

    rows = move_to_postgres(load_settings(), url)
    print(f"Moved {counted(rows, 'row')}. Start Retinue with RETINUE_DATABASE_URL set to that database.")
