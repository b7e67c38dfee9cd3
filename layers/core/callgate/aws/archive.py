"""The bucket under Object Lock, and the key that signs what goes into it."""

import base64
import re

from botocore.exceptions import ClientError

from callgate.aws.clients import Clients, error_code

_ALGORITHM = "ECDSA_SHA_256"


class Archive:
    """A lock keeps each version of an object, and does not keep a later one from hiding it. So the first is read."""

    def __init__(self, clients: Clients, bucket: str, signing_key: str) -> None:
        self._clients = clients
        self._bucket = bucket
        self._signing_key = signing_key
        self._public_key: bytes | None = None

    def add(self, name: str, content: bytes) -> bool:
        """False if there is an object of this name."""
        try:
            self._clients["s3"].put_object(
                Bucket=self._bucket, Key=name, Body=content, ChecksumAlgorithm="SHA256", IfNoneMatch="*"
            )
        except ClientError as error:
            if error_code(error) not in ("PreconditionFailed", "ConditionalRequestConflict"):
                raise
            return False
        return True

    def first_under(self, prefix: str, wanted: re.Pattern[str]) -> tuple[str, bytes] | None:
        """Of the objects with a `wanted` name, the one that sorts first."""
        s3, versions = self._clients["s3"], []
        pages = s3.get_paginator("list_object_versions").paginate(Bucket=self._bucket, Prefix=prefix, MaxKeys=20)
        for page in pages:
            versions += [each for each in page.get("Versions", []) if wanted.fullmatch(each["Key"])]
            if versions and versions[-1]["Key"] != versions[0]["Key"]:
                break
        if not versions:
            return None
        oldest = [each for each in versions if each["Key"] == versions[0]["Key"]][-1]
        stored = s3.get_object(Bucket=self._bucket, Key=oldest["Key"], VersionId=oldest["VersionId"])
        return oldest["Key"], stored["Body"].read()

    def sign(self, message: bytes) -> str:
        signed = self._clients["kms"].sign(KeyId=self._signing_key, Message=message, SigningAlgorithm=_ALGORITHM)
        return base64.b64encode(signed["Signature"]).decode()

    @property
    def public_key(self) -> bytes:
        """As DER."""
        if self._public_key is None:
            self._public_key = self._clients["kms"].get_public_key(KeyId=self._signing_key)["PublicKey"]
        return self._public_key
