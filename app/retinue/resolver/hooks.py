"""Hooks through which the packages above add to an agent's readiness."""

from collections.abc import Sequence

from retinue.agents.heads import SavedAgent
from retinue.core.db import Session
from retinue.core.hooks import Hook
from retinue.core.problems import Problem
from retinue.resolver.readiness import Readiness
from retinue.spec.config import AgentConfig

check_notices: Hook[[Session, AgentConfig, Readiness], None] = Hook()
# Returns why agents may not run whatever their configs say, by agent key, in one query.
halted: Hook[[Session, Sequence[SavedAgent]], dict[int, Problem]] = Hook()
