"""One reader for each format. None of them looks at the catalog."""
