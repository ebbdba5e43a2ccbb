"""A reader for each format that people already have."""
