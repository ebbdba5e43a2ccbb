"""Sealing with the instance key: AES-256-GCM, bound to the place where the value is kept."""

import base64
import hmac
import os

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from retinue.core.problems import Code, refusal

REDACTED = "***REDACTED***"  # What stands for a sealed value wherever one would be shown.
_NONCE_BYTES = 12


class Keyring:
    def __init__(self, secret: str) -> None:
        def derive(purpose: bytes, length: int) -> bytes:
            return HKDF(SHA256(), length, salt=None, info=purpose).derive(secret.encode())

        self.id = derive(b"retinue key id", 6).hex()
        self._cipher = AESGCM(derive(b"retinue sealing", 32))
        self._digest_key = derive(b"retinue digests", 32)

    def digest(self, text: str) -> str:
        """A hash against which nobody without the key can try guesses at a secret in the text."""
        return hmac.new(self._digest_key, text.encode(errors="surrogatepass"), "sha256").hexdigest()

    def seal(self, text: str, place: str) -> str:
        nonce = os.urandom(_NONCE_BYTES)
        sealed = nonce + self._cipher.encrypt(nonce, text.encode(), place.encode())
        return f"{self.id}:{base64.b64encode(sealed).decode()}"

    def open(self, sealed: str, place: str) -> str:
        key_id, _, encoded = sealed.partition(":")
        raw = base64.b64decode(encoded)
        try:
            return self._cipher.decrypt(raw[:_NONCE_BYTES], raw[_NONCE_BYTES:], place.encode()).decode()
        except InvalidTag:
            cause = "it is damaged" if key_id == self.id else f"it was sealed with another key ({key_id})"
            raise refusal(Code.UNAVAILABLE, f"Can't open {place}: {cause}.") from None
