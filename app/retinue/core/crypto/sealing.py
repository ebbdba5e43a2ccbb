"""Sealing with the instance key: AES-256-GCM, bound to the place where the value is kept."""

import base64
import hashlib
import hmac
import os

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from retinue.core.problems import Code, refusal

REDACTED = "***REDACTED***"  # What stands for a sealed value wherever one would be shown.
_PLACE_BYTES = 16
_NONCE_BYTES = 12


class Keyring:
    """The keys for sealing, digests and the log's signatures.

    `key_id` and the sealing key derive from the instance key. The rest derive from `lasting`, a secret that a rotation
    keeps.
    """

    def __init__(self, secret: str, lasting: str | None = None) -> None:
        self.key_id = _derive(secret, b"retinue key id", 6).hex()
        self._cipher = AESGCM(_derive(secret, b"retinue sealing", 32))
        lasting = lasting or secret
        self.id = _derive(lasting, b"retinue key id", 6).hex()
        self._digest_key = _derive(lasting, b"retinue digests", 32)
        self._chain_key = _derive(lasting, b"retinue chains", 32)

    def digest(self, text: str) -> str:
        """Return a keyed hash of the text, so that nobody without the key can test guesses at a secret in it."""
        return _hmac(self._digest_key, text)

    def sign(self, text: str) -> str:
        """Sign a link of the log. This has its own key, so that no digest can pass for a link."""
        return _hmac(self._chain_key, text)

    def seal(self, text: str, place: str) -> str:
        return self._seal(text.encode(), _place_hash(place))

    def open(self, sealed: str, place: str) -> str:
        try:
            return self._open(sealed, _place_hash(place))[0].decode()
        except (InvalidTag, ValueError):
            key_id = sealed.partition(":")[0]
            cause = "it is damaged" if key_id == self.key_id else f"it was sealed with another key ({key_id})"
            raise refusal(Code.UNAVAILABLE, f"Can't open {place}: {cause}.") from None

    def reseal(self, text: str, successor: "Keyring") -> str | None:
        """Return the value sealed for the same place with the successor's key, or None if this key did not seal it."""
        try:
            return successor._seal(*self._open(text)) if text.startswith(f"{self.key_id}:") else None
        except (InvalidTag, ValueError):
            return None

    def _seal(self, value: bytes, place_hash: bytes) -> str:
        # The value carries its place's hash, so that a rotation need not know each place.
        nonce = os.urandom(_NONCE_BYTES)
        encrypted = self._cipher.encrypt(nonce, value, place_hash)
        return f"{self.key_id}:{base64.b64encode(place_hash + nonce + encrypted).decode()}"

    def _open(self, sealed: str, place_hash: bytes | None = None) -> tuple[bytes, bytes]:
        raw = base64.b64decode(sealed.partition(":")[2])
        place_hash = place_hash or raw[:_PLACE_BYTES]
        rest = raw[_PLACE_BYTES:]
        return self._cipher.decrypt(rest[:_NONCE_BYTES], rest[_NONCE_BYTES:], place_hash), place_hash


def _derive(secret: str, purpose: bytes, length: int) -> bytes:
    return HKDF(SHA256(), length, salt=None, info=purpose).derive(secret.encode())


def _hmac(key: bytes, text: str) -> str:
    return hmac.digest(key, text.encode(errors="surrogatepass"), "sha256").hex()


def _place_hash(place: str) -> bytes:
    return hashlib.sha256(place.encode()).digest()[:_PLACE_BYTES]
