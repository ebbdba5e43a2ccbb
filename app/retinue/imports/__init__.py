"""Importing agents from other programs' files: `formats` reads them, and `plan` turns them into ours."""
