"""Reading the notes that another process adds to a file, one JSON value a line, while it goes on adding."""

import json


class Notes:
    """The file is never emptied or deleted, since a note that is written meanwhile would go with it."""

    def __init__(self, file):
        self._file = file
        self._taken = 0

    def all(self):
        """Without a last line that is still being written."""
        written = self._file.read_bytes() if self._file.exists() else b""
        return [json.loads(line) for line in written.split(b"\n")[:-1]]

    def take(self):
        """Those that were added since this was last asked."""
        new = self.all()[self._taken :]
        self._taken += len(new)
        return new
