"""Sealed, versioned values that go in and never come out."""
