from dataclasses import asdict

import typer

from retinue.cli.output import AsJson, plain, print_json

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red", "skipped": None}


def begins_own_paths(prefix: str) -> bool:
    from retinue.main import all_routes  # Slow to import.
    from retinue.web.framework.prefix import is_ambiguous

    return is_ambiguous(prefix, all_routes())


def doctor(as_json: AsJson = False) -> None:
    """Check this installation, and say how to fix what is wrong. Changes nothing. Exits with 1 if a check fails."""
    from retinue.operations.doctor.examination import examine

    findings = [(name, finding) for name, found in examine(begins_own_paths).items() for finding in found]
    is_sound = all(finding.status != "failed" for _, finding in findings)
    if as_json:
        print_json({"ok": is_sound, "checks": [{"check": name, **asdict(finding)} for name, finding in findings]})
    else:
        for name, finding in findings:
            status = typer.style(f"{finding.status:8}", _COLOURS[finding.status])
            typer.echo(f"{status} {name:13} {' '.join(plain(finding.message).split())}")
            if finding.fix:
                typer.echo(f"{'':22} Fix: {plain(finding.fix)}")
    raise typer.Exit(0 if is_sound else 1)
