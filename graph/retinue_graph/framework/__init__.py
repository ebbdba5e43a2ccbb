"""What every part of the schema stands on."""
