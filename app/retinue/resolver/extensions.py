"""Readiness checks of the packages above this one. `wiring` adds them."""

from collections.abc import Callable, Sequence

from retinue.agents.heads import SavedAgent
from retinue.core.db import Session
from retinue.core.problems import Problem
from retinue.resolver.readiness import Readiness
from retinue.spec.config import AgentConfig

CHECKS: list[Callable[[Session, AgentConfig, Readiness], None]] = []
# By key, why agents may not run whatever their configs say. Each is one query.
HALTS: list[Callable[[Session, Sequence[SavedAgent]], dict[int, Problem]]] = []
