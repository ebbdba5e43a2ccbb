"""What every other package stands on: settings, the database, problems and actors."""
