from retinue.core.db import Session
from retinue.core.hooks import Hook

# With the id of a user whom the identity provider no longer lets in.
user_shut_out: Hook[[Session, str], None] = Hook()
