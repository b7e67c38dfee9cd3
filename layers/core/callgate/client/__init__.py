"""The Python client, `Client` and `AsyncClient`. It imports nothing of AWS. docs/python.md is its manual."""

from callgate.client import errors
from callgate.client.aio import AsyncClient, AsyncHandle
from callgate.client.answers import Pending, Result
from callgate.client.errors import CallgateError
from callgate.client.sync import Client, Handle

__all__ = ["AsyncClient", "AsyncHandle", "CallgateError", "Client", "Handle", "Pending", "Result", "errors"]
