"""Agents' schedules and tasks."""
