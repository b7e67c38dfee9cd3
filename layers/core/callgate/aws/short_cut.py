"""A first try without boto3, for the requests that every call makes.

boto3 is two thirds of a call's CPU time, and half of a cold start. Whatever does not plainly succeed here, or plainly
fail its condition, is sent again through boto3, as its own retry would be. So this can cost time, and nothing else.
"""

import io
import json
import os
import ssl
import uuid
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, partial
from http.client import HTTPConnection, HTTPException, HTTPResponse
from typing import Any
from urllib.parse import quote, urlsplit

from botocore.exceptions import ClientError

from callgate.aws.signing import Credentials, signed

CONNECT_SECS, READ_SECS = 2, 5

_JSON_APIS = {
    "dynamodb": ("DynamoDB_20120810", "1.0"),
    "sqs": ("AmazonSQS", "1.0"),
    "secretsmanager": ("secretsmanager", "1.1"),
}
_OPERATIONS = {
    "dynamodb": {"get_item", "batch_get_item", "query", "put_item", "update_item", "transact_write_items"},
    "sqs": {"send_message"},
    "secretsmanager": {"get_secret_value"},
    "s3": {"get_object"},
}
_FAILED_CONDITIONS = {"ConditionalCheckFailedException", "TransactionCanceledException"}
_FOR_BOTO3 = ("AWS_USE_", "AWS_ENDPOINT_URL_", "AWS_CA_BUNDLE", "HTTPS_PROXY")  # settings that are not known here
_USUAL_PARTITION = ("af-", "ap-", "ca-", "eu-", "il-", "me-", "mx-", "sa-", "us-east", "us-west")


def is_open_to(service: str) -> bool:
    """Only in a function, whose environment has its credentials."""
    is_plain = not any(name.upper().startswith(_FOR_BOTO3) for name in os.environ)
    is_in_a_function = {"AWS_LAMBDA_FUNCTION_NAME", "AWS_SECRET_ACCESS_KEY"} <= os.environ.keys()
    return (
        service in _OPERATIONS
        and is_plain
        and is_in_a_function
        and os.environ["AWS_REGION"].startswith(_USUAL_PARTITION)
    )


class ShortCut:
    """It stands in for the client that `boto3_client` makes."""

    def __init__(self, service: str, boto3_client: Callable[[], Any]) -> None:
        self._service = service
        self._boto3_client = cache(boto3_client)
        self._region, self._endpoint = os.environ["AWS_REGION"], os.environ.get("AWS_ENDPOINT_URL")
        keys = os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"]
        self._credentials = Credentials(*keys, os.environ.get("AWS_SESSION_TOKEN"))
        self._connections: dict[str, _Connection] = {}

    def __getattr__(self, name: str) -> Any:
        return (
            partial(self.request, name) if name in _OPERATIONS[self._service] else getattr(self._boto3_client(), name)
        )

    def request(self, method_name: str, /, **params: Any) -> Any:
        if method_name == "transact_write_items":
            params["ClientRequestToken"] = str(uuid.uuid4())  # the same for each try, so that it takes effect once
        with suppress(OSError, HTTPException, ValueError):
            answer = self._get_object(params) if self._service == "s3" else self._post(method_name, params)
            if answer is not None:
                return answer
        return getattr(self._boto3_client(), method_name)(**params)

    def _post(self, method_name: str, params: Mapping[str, Any]) -> Any:
        (prefix, version), operation = _JSON_APIS[self._service], method_name.title().replace("_", "")
        headers = {"content-type": f"application/x-amz-json-{version}", "x-amz-target": f"{prefix}.{operation}"}
        origin = self._endpoint or f"https://{self._service}.{self._region}.amazonaws.com"
        response, body = self._exchange(origin, "POST", "/", headers, json.dumps(params).encode())
        if response.getheader("x-amz-crc32") not in (None, str(zlib.crc32(body))):
            return None
        answer = json.loads(body)
        if response.status == 200:
            return answer
        if isinstance(answer, dict) and (code := str(answer.get("__type")).rpartition("#")[2]) in _FAILED_CONDITIONS:
            raise ClientError({**answer, "Error": {"Code": code}}, operation)
        return None

    def _get_object(self, params: Mapping[str, Any]) -> Any:
        if params.keys() != {"Bucket", "Key"}:
            return None
        bucket, key = params["Bucket"], quote(params["Key"], safe="/~")
        origin = self._endpoint or f"https://{bucket}.s3.{self._region}.amazonaws.com"
        response, body = self._exchange(origin, "GET", f"/{bucket}/{key}" if self._endpoint else f"/{key}", {}, b"")
        return {"Body": io.BytesIO(body)} if response.status == 200 else None

    def _exchange(
        self, origin: str, method: str, path: str, headers: dict[str, str], body: bytes
    ) -> tuple[HTTPResponse, bytes]:
        connection = self._connections.get(origin) or self._connections.setdefault(origin, _Connection(origin))
        headers = signed(
            self._credentials, self._region, self._service, method, path, headers | {"host": connection.name}, body
        )
        if trace := os.environ.get("_X_AMZN_TRACE_ID"):
            headers["X-Amzn-Trace-Id"] = trace  # by which Lambda notices a loop
        if connection.sock:
            with suppress(ConnectionError):  # the server may have closed it while this instance was frozen
                return connection.exchange(method, path, headers, body)
        return connection.exchange(method, path, headers, body)


class _Connection(HTTPConnection):
    def __init__(self, origin: str) -> None:
        parts = urlsplit(origin)
        self.name, self._has_tls, self._unsent = parts.netloc, parts.scheme == "https", b""
        super().__init__(parts.hostname or "", parts.port or (443 if self._has_tls else 80), timeout=CONNECT_SECS)

    def connect(self) -> None:
        super().connect()
        if self._has_tls:
            self.sock = _tls().wrap_socket(self.sock, server_hostname=self.host)
        self.sock.settimeout(READ_SECS)

    def send(self, data: Any) -> None:
        self._unsent += data  # head and body leave in one packet

    def exchange(self, method: str, path: str, headers: dict[str, str], body: bytes) -> tuple[HTTPResponse, bytes]:
        try:
            self._unsent = b""
            self.request(method, path, body or None, headers)
            super().send(self._unsent)
            response = self.getresponse()
            return response, response.read()
        except BaseException:
            self.close()  # or its answer could be taken for that of the next request
            raise


@cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()
