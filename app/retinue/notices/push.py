"""Web Push: delivered by RFC 8030, encrypted by RFC 8291, and signed by RFC 8292 (VAPID)."""

import base64
import json
import re
from dataclasses import dataclass
from datetime import timedelta

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from retinue.core import clock
from retinue.core.net.delivery import DeliveryError, post, raise_for_status
from retinue.core.net.outbound import parse_url
from retinue.core.problems import Code, refusal
from retinue.core.settings import Settings
from retinue.notices.chats import NoticeMessage

_SIGNED_FOR = timedelta(hours=12)  # 24 at most, by the service's clock.
_MAX_TTL = 28 * 86_400
_NO_CONTACT = "mailto:nobody@example.com"  # A contact must be mailto: or https:, and some services insist on one.
# Apple answers BadJwtToken to a contact such as localhost or desk.local.
_NOT_A_PUBLIC_NAME = re.compile(r"^[^.]*$|\.(\d+|localhost|local|internal|invalid|test|lan|home\.arpa)$")


@dataclass(frozen=True, repr=False)
class Browser:
    """What a browser's PushSubscription says of itself."""

    endpoint: str
    p256dh: str
    auth: str


@dataclass(frozen=True, repr=False)
class Vapid:
    public: str  # As `applicationServerKey` takes it.
    private: str


def new_vapid() -> Vapid:
    key = ec.generate_private_key(ec.SECP256R1())
    point = key.public_key().public_bytes(Encoding.X962, PublicFormat.UncompressedPoint)
    pem = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return Vapid(base64.urlsafe_b64encode(point).decode().rstrip("="), pem.decode())


def check_keys(browser: Browser) -> None:
    try:
        ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), _decoded(browser.p256dh, 65))
    except ValueError:
        raise refusal(Code.INVALID, "Must be an uncompressed P-256 point in base64url.", "p256dh") from None
    try:
        _decoded(browser.auth, 16)
    except ValueError:
        raise refusal(Code.INVALID, "Must be 16 bytes in base64url.", "auth") from None


async def send(settings: Settings, vapid: Vapid, browser: Browser, message: NoticeMessage) -> None:
    import http_ece

    content = http_ece.encrypt(
        json.dumps({"text": message.text, "link": message.link}, ensure_ascii=False).encode(),
        private_key=ec.generate_private_key(ec.SECP256R1()),
        dh=_decoded(browser.p256dh, 65),
        auth_secret=_decoded(browser.auth, 16),
        version="aes128gcm",
    )
    headers = {
        "Authorization": f"vapid t={_token(settings, vapid, browser.endpoint)}, k={vapid.public}",
        "Content-Encoding": "aes128gcm",
        "Content-Type": "application/octet-stream",
        "TTL": str(min(message.seconds, _MAX_TTL)),
        "Urgency": "high",
    }
    answer = await post(settings, browser.endpoint, headers, content)
    if answer.status in (404, 410):
        raise DeliveryError("The browser's subscription has ended, so it is removed.", is_permanent=True, is_gone=True)
    raise_for_status("The push service", answer)  # Without its body: any responder can choose the endpoint.


def _token(settings: Settings, vapid: Vapid, endpoint: str) -> str:
    from joserfc import jwk, jwt

    url = parse_url(endpoint)
    claims = {
        "aud": f"{url.scheme}://{url.netloc.decode()}",
        "exp": int((clock.now() + _SIGNED_FOR).timestamp()),
        "sub": _contact(settings),
    }
    return jwt.encode({"alg": "ES256"}, claims, jwk.ECKey.import_key(vapid.private))


def _contact(settings: Settings) -> str:
    public = settings.public_url
    is_usable = public and public.scheme == "https" and not _NOT_A_PUBLIC_NAME.search(public.host or "")
    return f"https://{public.host}" if public and is_usable else _NO_CONTACT


def _decoded(text: str, length: int) -> bytes:
    raw = base64.b64decode(text.rstrip("=") + "=" * (-len(text.rstrip("=")) % 4), b"-_", validate=True)
    if len(raw) != length:
        raise ValueError
    return raw
