from retinue.catalog.secrets.store import reveal
from retinue.core.db import Database
from retinue.spec.environment import SecretRef


async def open_credential(database: Database, credential: SecretRef | str) -> str:
    """Its value, without the line end that a pasted secret often has."""
    if isinstance(credential, SecretRef):
        credential = await database.read(reveal, credential.secret, credential.version)
    return credential.strip()
