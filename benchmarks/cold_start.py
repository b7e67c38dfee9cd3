"""Intake's cold start, against the least that any function on this stack must pay."""

import os
import subprocess
import sys
from statistics import median

from callgate.services.backend import Settings
from callgate_cli import bundle

RUNS = 21
PROGRAMS = {
    "baseline": """
import boto3
from aws_lambda_powertools.event_handler import APIGatewayHttpResolver
boto3.client("dynamodb")
APIGatewayHttpResolver(enable_validation=True)
""",
    # All that a first call loads, without its requests.
    "intake": """
import app
backend = app._app()._backend
for service in SERVICES:
    backend.blobs._clients[service]
import jsonschema_rs
jsonschema_rs.validator_for({"type": "object"})
""",
}


def measure(folder, services):
    environment = os.environ | {field.alias: "x" for field in Settings.model_fields.values()}
    environment |= {"PYTHONPYCACHEPREFIX": str(folder / "bytecode"), "PYTHONDONTWRITEBYTECODE": ""}
    times = {name: [] for name in PROGRAMS}
    for _ in range(1 + RUNS):  # the first writes the bytecode
        for name, program in PROGRAMS.items():
            timed = f"import time\nSERVICES = {services}\nat = time.perf_counter()\n{program}print(time.perf_counter() - at)"
            printed = subprocess.check_output(
                [sys.executable, "-c", timed], cwd=bundle.ROOT / "functions/intake", env=environment
            )
            times[name].append(float(printed) * 1000)
    ratios = [ours / theirs for ours, theirs in zip(times["intake"][1:], times["baseline"][1:], strict=True)]
    return {f"{name}_ms": round(median(each[1:])) for name, each in times.items()} | {
        "ratio": round(median(ratios), 2),
        "clients": services,
    }
