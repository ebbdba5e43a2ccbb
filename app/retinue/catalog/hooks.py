"""Hooks through which the catalog asks what agents still use."""

from retinue.core.db import Session
from retinue.core.hooks import Hook

# The names of the secrets that agents bind. Such a secret outlives the entry that it was made for.
bound_secrets: Hook[[Session], set[str]] = Hook()

# Which versions of a skill, given by its incarnation, published agents hold. Those outlive the skill.
published_skill_versions: Hook[[Session, str], set[int]] = Hook()

# The names under which published agents hold the skills with these incarnations.
published_skill_names: Hook[[Session, set[str]], set[str]] = Hook()
