"""All that is stored of one person: finding it, exporting it and erasing it."""
