"""Retinue: a self-hosted home for AI agents."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from retinue.catalog.programs.decorator import program

__all__ = ["program"]

# pydantic-ai reads these when it is imported. Retinue makes no update checks.
os.environ["PYDANTIC_AI_NO_VERSION_CHECK"] = "1"
os.environ["PYDANTIC_AI_NO_BANNER"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"


def __getattr__(name: str) -> object:
    if name == "program":
        from retinue.catalog.programs.decorator import program

        return program
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
