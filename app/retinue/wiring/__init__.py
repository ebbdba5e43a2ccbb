"""The one place that plugs the packages together."""

from retinue.operations.opening import open_database, operator, reset_key
from retinue.serving.holders import AGENT_HOLDERS
from retinue.wiring import hooks as hooks  # Importing it plugs them in.
from retinue.wiring.processes import Installation, as_command, as_server

__all__ = ["AGENT_HOLDERS", "Installation", "as_command", "as_server", "open_database", "operator", "reset_key"]
