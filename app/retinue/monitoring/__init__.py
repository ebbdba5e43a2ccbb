"""Logs, metrics and traces, all made from `core.spans`."""
