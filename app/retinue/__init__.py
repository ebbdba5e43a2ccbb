"""Retinue: a self-hosted home for AI agents."""

import os

# pydantic-ai reads these when it is imported. Retinue makes no update checks.
os.environ["PYDANTIC_AI_NO_VERSION_CHECK"] = "1"
os.environ["PYDANTIC_AI_NO_BANNER"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
