from retinue.core.data.canonical import Document
from retinue.core.db import Session
from retinue.core.hooks import Hook

# The key of the agent that an entry is about, from its action, target and details.
owner_of: Hook[[Session, str, str, Document], int | None] = Hook()
