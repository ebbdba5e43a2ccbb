"""Agents and the catalog as files: YAML, plan and apply, export and import."""
