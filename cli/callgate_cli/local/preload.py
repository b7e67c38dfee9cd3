"""Imported by the parent of all function instances, so that an instance starts in the time that a fork takes."""

import gc

import boto3

from callgate_cli import bundle
from callgate_cli.local.runtime import load_handler

for app in bundle.ROOT.glob("functions/*/app.py"):
    load_handler(app.parent, "app.handler")
for service in ("dynamodb", "sqs", "stepfunctions", "s3", "kms", "secretsmanager"):
    boto3.client(service)  # parses the service's description, which is most of what a first client costs
gc.freeze()  # or the collector would copy every shared page into each instance
