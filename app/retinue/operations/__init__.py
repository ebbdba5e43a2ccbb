"""Looking after an installation as a whole: draining, upgrades, backups, and copying its database."""
