"""Readiness checks of the packages above this one. `wiring` adds them."""

from collections.abc import Callable

from retinue.core.db import Session
from retinue.resolver.readiness import Readiness
from retinue.spec.config import AgentConfig

CHECKS: list[Callable[[Session, AgentConfig, Readiness], None]] = []
