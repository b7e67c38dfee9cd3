"""Signature Version 4, for requests without a query. A test holds it to botocore's, whose import costs a cold start."""

import hashlib
import hmac
import time
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple


class Credentials(NamedTuple):
    key_id: str
    secret: str
    token: str | None

    def __repr__(self) -> str:
        return f"Credentials({self.key_id})"


def signed(
    credentials: Credentials, region: str, service: str, method: str, path: str, headers: Mapping[str, str], body: bytes
) -> dict[str, str]:
    """`headers`, whose names are in lower case and include `host`, with those that sign the request."""
    moment, body_hash = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()), hashlib.sha256(body).hexdigest()
    added = {
        "x-amz-date": moment,
        "x-amz-security-token": credentials.token,
        "x-amz-content-sha256": service == "s3" and body_hash,
    }
    covered = dict(sorted({**headers, **{name: value for name, value in added.items() if value}}.items()))
    names, scope = ";".join(covered), f"{moment[:8]}/{region}/{service}/aws4_request"
    request = "\n".join(
        [method, path, "", *(f"{name}:{value}" for name, value in covered.items()), "", names, body_hash]
    )
    statement = f"AWS4-HMAC-SHA256\n{moment}\n{scope}\n{hashlib.sha256(request.encode()).hexdigest()}"
    signature = _signer(credentials.secret, scope).copy()
    signature.update(statement.encode())
    proof = f"Credential={credentials.key_id}/{scope}, SignedHeaders={names}, Signature={signature.hexdigest()}"
    return covered | {"Authorization": f"AWS4-HMAC-SHA256 {proof}"}


@lru_cache(maxsize=8)
def _signer(secret: str, scope: str) -> hmac.HMAC:
    key = f"AWS4{secret}".encode()
    for part in scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    return hmac.new(key, digestmod="sha256")
