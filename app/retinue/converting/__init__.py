"""Turning a file that someone uploaded into text. Call `converter.convert`, and add a format in `formats.py`."""
