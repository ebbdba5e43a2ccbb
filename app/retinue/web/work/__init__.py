"""Agents' schedules and tasks, and the organisation chart."""
