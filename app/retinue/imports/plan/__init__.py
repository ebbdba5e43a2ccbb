"""From what the importers read to saved things: the plan, which is also the preview, and its one transaction."""
