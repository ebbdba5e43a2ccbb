"""Turns a config and the catalog into what would run. Readiness, the preview and runs all come through here."""
