"""Clients, made on first use."""

import os
from functools import partial
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError

from callgate.aws import short_cut

# Whatever went wrong, the request may or may not have been carried out.
AWS_ERRORS = (BotoCoreError, ClientError)

# The SDK's own 60 s would outlast an API request. Three tries of these, and the short cut's, fit into one.
_PATIENCE = {"connect_timeout": short_cut.CONNECT_SECS, "read_timeout": short_cut.READ_SECS}
_LONGEST_INVOCATION_SECS = 900


def boto3_client(service: str, region: str | None = None, **settings: Any) -> Any:
    import boto3  # not before it is needed, which in most instances is never
    from botocore.config import Config

    usual: dict[str, Any] = {
        "retries": {"mode": "standard", "total_max_attempts": 3},
        "signature_version": "s3v4" if service == "s3" else None,
    }
    if service == "s3" and not os.environ.get("AWS_ENDPOINT_URL"):
        usual["s3"] = {"addressing_style": "virtual"}  # else links go to the global host, which only redirects
    return boto3.client(service, region, config=Config(**_PATIENCE | usual | settings))


class Clients:
    def __init__(self) -> None:
        self._made: dict[str, Any] = {}

    def __getitem__(self, service: str) -> Any:
        if service not in self._made:
            make = partial(boto3_client, service)
            self._made[service] = short_cut.ShortCut(service, make) if short_cut.is_open_to(service) else make()
        return self._made[service]

    def invoker(self, region: str) -> Any:
        """A Lambda client that never sends a request twice, and waits for as long as a tool may take."""
        if (name := f"lambda {region}") not in self._made:
            once = {"total_max_attempts": 1}
            self._made[name] = boto3_client(
                "lambda", region, read_timeout=_LONGEST_INVOCATION_SECS, retries=once, tcp_keepalive=True
            )
        return self._made[name]


def error_code(error: ClientError) -> str:
    return str(error.response.get("Error", {}).get("Code", ""))
