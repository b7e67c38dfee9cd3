"""Repairs to moto, where it lacks a guarantee of AWS that Callgate relies on.

They use moto's private API, which is why its version is pinned. tests/local/test_repairs.py guards each one.
"""

from moto.core.common_models import BaseModel
from moto.core.config import default_user_config

from callgate_cli.local.repairs import dynamodb, speed, sqs, stepfunctions


def apply() -> None:
    default_user_config["stepfunctions"] = {"execute_state_machine": True}
    # moto keeps every object that it ever made, for its dashboard.
    BaseModel.__new__ = staticmethod(lambda cls, *_, **__: object.__new__(cls))
    dynamodb.apply()
    speed.apply()
    sqs.apply()
    stepfunctions.apply()
