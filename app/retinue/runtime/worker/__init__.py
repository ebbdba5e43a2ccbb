"""Taking runs from the queue and carrying them out."""
