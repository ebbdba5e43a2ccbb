import os
from pathlib import Path
from typing import Annotated

import platformdirs
from pydantic import AfterValidator, BeforeValidator, Field, HttpUrl, IPvAnyNetwork, SecretStr, ValidationError
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from retinue.core.problems import Code, Problem, Refused

Folder = Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())]


def _split_folders(value: object) -> object:
    return [part for part in value.split(os.pathsep) if part] if isinstance(value, str) else value


def _split_hosts(value: object) -> object:
    return value.lower().replace(",", " ").split() if isinstance(value, str) else value


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="RETINUE_", env_ignore_empty=True, frozen=True)

    data: Folder = Field(
        default_factory=lambda: platformdirs.user_data_path("retinue", appauthor=False),
        description="The data folder. By default the user's data folder, such as `~/.local/share/retinue`.",
    )
    database_url: SecretStr | None = Field(
        default=None, description="A `postgresql://` or `sqlite:///` URL. By default `retinue.db` in the data folder."
    )
    secret_key: SecretStr | None = Field(
        default=None,
        min_length=32,
        description="The instance key: 32 or more random characters. By default the contents of "
        "`instance.key` in the data folder, which the first start writes.",
    )
    public_url: HttpUrl | None = Field(
        default=None,
        description="The address that people use, which may have a path. Needed to reach the server "
        "by any host name other than `localhost`.",
    )
    workspace_roots: Annotated[list[Folder], NoDecode, BeforeValidator(_split_folders)] = Field(
        default=[],
        description="Folders under which an agent's `workspace.root` may lie, separated as in `PATH`. By default none.",
    )
    outbound_allow: Annotated[list[str], NoDecode, BeforeValidator(_split_hosts)] = Field(
        default=[],
        description="Hosts that agents may reach although their addresses are not public, as `host` or `host:port`, "
        "separated by commas. By default none.",
    )
    trusted_proxies: Annotated[list[IPvAnyNetwork], NoDecode, BeforeValidator(_split_hosts)] = Field(
        default=[],
        description="The addresses or networks of reverse proxies, separated by commas. `X-Forwarded-For` counts only "
        "from these. By default none.",
    )
    max_runs: int | None = Field(
        default=None,
        ge=1,
        le=100_000,
        description="The most runs that each server or worker carries out at once. The rest stay queued. "
        "The process that started last sets it for all. By default there is no limit.",
    )
    drain_seconds: float = Field(
        default=25, ge=0, le=86_400, description="How long a stopping process lets its runs go on. By default 25."
    )
    backup_before_upgrade: bool = Field(
        default=True, description="Whether a backup is written before the database is migrated. By default `true`."
    )
    model_silence_seconds: float = Field(
        default=600,
        gt=0,
        le=86_400,
        description="How long a provider's model may say nothing before its request is tried again. A whole answer "
        "may take 12 times as long. By default 600.",
    )
    url: HttpUrl | None = Field(default=None, description="The server that commands talk to, like `--url`.")
    token: SecretStr | None = Field(default=None, description="The API token for that server.")

    @property
    def path_prefix(self) -> str:
        return (self.public_url.path or "").rstrip("/") if self.public_url else ""


def load_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        raise Refused(
            *(Problem(Code.INVALID, e["msg"], f"RETINUE_{e['loc'][0]}".upper()) for e in error.errors())
        ) from None
