"""Credentials: encrypted with KMS, or read from Secrets Manager."""

import base64
import hashlib
import hmac
import time

from botocore.exceptions import ClientError

from callgate.aws.clients import Clients, error_code
from callgate.domain.config_types import SECRET_REFERENCE, Purpose

_KMS_MAX_BYTES = 4096
_SECRET_CACHE_SECS = 60  # how soon a rotated secret is used


class SecretUnavailable(Exception):
    """The configuration names a secret that does not exist, or that this function may not read."""


class Vault:
    def __init__(self, clients: Clients, key_arn: str, digest_secret_arn: str) -> None:
        self._clients = clients
        self._key_arn = key_arn
        self._digest_secret_arn = digest_secret_arn
        self._digest_key: bytes | None = None
        self._opened: dict[str, str] = {}
        self._secrets: dict[str, tuple[str, float]] = {}

    def seal(self, text: str, purpose: Purpose) -> str:
        clear = text.encode()
        parts = (
            self._clients["kms"].encrypt(
                KeyId=self._key_arn,
                Plaintext=clear[start : start + _KMS_MAX_BYTES],
                EncryptionContext={"purpose": purpose},
            )["CiphertextBlob"]
            for start in range(0, len(clear), _KMS_MAX_BYTES)
        )
        return ".".join(base64.b64encode(part).decode() for part in parts)

    def reveal(self, sealed: str, purpose: Purpose) -> str:
        """The text of a sealed credential, with each ${secret:NAME} in it filled in."""
        if sealed not in self._opened:
            parts = (
                self._clients["kms"].decrypt(
                    KeyId=self._key_arn, CiphertextBlob=base64.b64decode(part), EncryptionContext={"purpose": purpose}
                )["Plaintext"]
                for part in sealed.split(".")
                if part
            )
            self._opened[sealed] = b"".join(parts).decode()
        return SECRET_REFERENCE.sub(lambda reference: self._secret(reference[1]), self._opened[sealed])

    def keyed_digest(self, text: bytes) -> str:
        if self._digest_key is None:
            self._digest_key = self._secret(self._digest_secret_arn).encode()
        return hmac.new(self._digest_key, text, hashlib.sha256).hexdigest()

    def _secret(self, name: str) -> str:
        value, read_at = self._secrets.get(name, ("", 0.0))
        if time.time() - read_at > _SECRET_CACHE_SECS:
            try:
                value = self._clients["secretsmanager"].get_secret_value(SecretId=name)["SecretString"].strip()
            except ClientError as error:
                if error_code(error) in ("ResourceNotFoundException", "AccessDeniedException"):
                    raise SecretUnavailable(f"the secret {name} is missing, or may not be read") from None
                raise
            self._secrets[name] = (value, time.time())
        return value
