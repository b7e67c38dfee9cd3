"""boto3 clients, made on first use."""

from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

# Whatever went wrong, the request may or may not have been carried out.
AWS_ERRORS = (BotoCoreError, ClientError)

# The SDK's own 60 s would outlast an API request. Three tries of these fit into one.
# Requests are made by our own typed code, and AWS checks them anyway.
_CONFIG = Config(
    connect_timeout=2, read_timeout=5, parameter_validation=False, retries={"mode": "standard", "total_max_attempts": 3}
)
_S3_CONFIG = _CONFIG.merge(Config(signature_version="s3v4"))


class Clients:
    def __init__(self) -> None:
        self._made: dict[str, Any] = {}

    def __getitem__(self, service: str) -> Any:
        if service not in self._made:
            self._made[service] = boto3.client(service, config=_S3_CONFIG if service == "s3" else _CONFIG)
        return self._made[service]

    def invoker(self, region: str, timeout_secs: int) -> Any:
        """A Lambda client that never sends a request twice, and waits for as long as a tool may take."""
        if (name := f"lambda {region} {timeout_secs}") not in self._made:
            config = Config(connect_timeout=2, read_timeout=timeout_secs, retries={"total_max_attempts": 1})
            self._made[name] = boto3.client("lambda", region, config=config.merge(Config(tcp_keepalive=True)))
        return self._made[name]


def error_code(error: ClientError) -> str:
    return str(error.response.get("Error", {}).get("Code", ""))
