from typing import Annotated

import typer

from retinue.cli.api import PROBLEMS, Url, call
from retinue.cli.output import AsJson, print_json, print_table
from retinue.core.actor import Role

tokens = typer.Typer(help="Manage API tokens.", no_args_is_help=True)
users = typer.Typer(help="Manage users.", no_args_is_help=True)

RoleOption = Annotated[Role, typer.Option(case_sensitive=False, help="What it may do.")]


@tokens.command("create")
def create_token(name: str, role: RoleOption = Role.ADMIN, url: Url = None) -> None:
    """Print a new token. It can't be shown again."""
    mutation = f"mutation($input: CreateApiTokenInput!) {{ createApiToken(input: $input) {{ token {PROBLEMS} }} }}"
    print(call(url, mutation, input={"name": name, "role": role.name})["token"])


@tokens.command("list")
def list_tokens(url: Url = None, as_json: AsJson = False) -> None:
    """List tokens."""
    _list(url, "apiTokens", ("id", "name", "role", "user"), as_json)


@tokens.command("revoke")
def revoke_token(token_id: Annotated[str, typer.Argument(metavar="ID")], url: Url = None) -> None:
    """Make a token useless from now on."""
    call(url, f"mutation($id: ID!) {{ revokeApiToken(input: {{id: $id}}) {{ {PROBLEMS} }} }}", id=token_id)
    print(f"Revoked {token_id}.")


@users.command("create")
def create_user(name: str, role: RoleOption = Role.EDITOR, url: Url = None) -> None:
    """Add a user, asking for their password."""
    password = typer.prompt("Password", hide_input=True, confirmation_prompt=True)
    mutation = f"mutation($input: CreateUserInput!) {{ createUser(input: $input) {{ {PROBLEMS} }} }}"
    call(url, mutation, input={"name": name, "role": role.name, "password": password})
    print(f"Added {name}.")


@users.command("list")
def list_users(url: Url = None, as_json: AsJson = False) -> None:
    """List users."""
    _list(url, "users", ("id", "name", "role", "disabled"), as_json)


def _list(url: str | None, field: str, columns: tuple[str, ...], as_json: bool) -> None:
    rows = call(url, f"{{ {field} {{ {' '.join(columns)} }} }}")
    if as_json:
        print_json(rows)
    else:
        print_table([name.upper() for name in columns], ([row[name] for name in columns] for row in rows))
