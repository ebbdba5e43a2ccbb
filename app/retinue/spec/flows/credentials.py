"""Where a flow holds credentials, and how they are kept from view."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from retinue.core.crypto.sealing import REDACTED
from retinue.core.data.canonical import Json
from retinue.core.data.paths import Path
from retinue.core.data.places import rewritten
from retinue.spec.adapter import SEALED_KEYS, Sealed
from retinue.spec.config import AgentConfig
from retinue.spec.environment import SecretRef
from retinue.spec.flows.verifiers import JwtVerifier

PLACES: tuple[Path, ...] = (
    ("verifiers", "*", "secret"),
    ("routes", "*", "a2a", "auth", "token"),
    ("routes", "*", "a2a", "auth", "client_secret"),
    *(("adapter", "config", key) for key in SEALED_KEYS),
)


@dataclass(frozen=True)
class HeldCredential:
    path: Path
    value: SecretRef | str = field(repr=False)
    destination: tuple[str | None, ...]  # All that decides where it is sent. A verifier's secret is sent nowhere.


def credentials(config: AgentConfig) -> Iterator[HeldCredential]:
    for name, verifier in sorted(config.verifiers.items()):
        if isinstance(verifier, JwtVerifier) and verifier.secret:
            yield HeldCredential(("verifiers", name, "secret"), verifier.secret, ())
    for name, route in sorted(config.routes.items()):
        if route.a2a and (auth := route.a2a.auth):
            for key in ("token", "client_secret"):
                if value := getattr(auth, key):
                    destination = route.a2a.card_url, auth.kind.value, auth.scheme
                    yield HeldCredential(("routes", name, "a2a", "auth", key), value, destination)
    for key, value in Sealed.model_validate(config.adapter.config) if config.adapter.config else ():
        if value:
            yield HeldCredential(("adapter", "config", key), value, (str(config.adapter.config.get("url")),))


def masked(value: Json, path: Path = ()) -> Json:
    """A document, or the value at a path of one, without plain credentials. It need not be valid. References stay."""

    def mask(_: Path, held: Json) -> Json:
        return held if isinstance(held, dict) and held.keys() <= SecretRef.model_fields.keys() else REDACTED

    return rewritten(value, PLACES, mask, path)
