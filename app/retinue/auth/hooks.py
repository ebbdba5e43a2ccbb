"""The hook through which the packages above learn that a user has lost access."""

from retinue.core.db import Session
from retinue.core.hooks import Hook

# It gets the id of a user whom the identity provider no longer lets in.
user_shut_out: Hook[[Session, str], None] = Hook()
