"""On the PYTHONPATH of `callgate dev`, this notes what each function asks of AWS, from outside the product."""

import json
import os

from botocore.handlers import BUILTIN_HANDLERS
from needs import needs

from callgate.aws.short_cut import ShortCut

_notes = os.open(os.environ["RECORD_REQUESTS_IN"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def _note(service, operation, params):
    if function := os.environ.get("AWS_LAMBDA_FUNCTION_NAME"):
        needed = needs(service, operation, params)
        os.write(_notes, json.dumps([function, needed]).encode() + b"\n")


def _note_boto3(params, model, **_):
    _note(model.service_model.service_name, model.name, params)


BUILTIN_HANDLERS.append(("before-parameter-build", _note_boto3))
_request = ShortCut.request


def _noted_request(client, method_name, /, **params):
    _note(client._service, method_name.title().replace("_", ""), params)
    return _request(client, method_name, **params)


ShortCut.request = _noted_request
