"""The way past boto3, held to boto3. The rig goes through boto3 itself; `callgate dev` takes the short cut."""

import json
import zlib
from functools import partial
from unittest import mock

import pytest
import time_machine
from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.exceptions import ClientError
from botocore.httpsession import URLLib3Session

from callgate.aws import short_cut
from callgate.aws.clients import boto3_client
from tests.support.loopback import LoopbackServer

IN_A_FUNCTION = {"AWS_LAMBDA_FUNCTION_NAME": "f", "AWS_SESSION_TOKEN": "a/token=", "AWS_SECRET_ACCESS_KEY": "s3cret"}


class Sent(BaseException):
    pass


def capture(*request):
    raise Sent(*request)


@pytest.mark.parametrize(
    ("service", "method", "params"),
    [
        ("dynamodb", "put_item", {"TableName": "calls", "Item": {"id": {"S": 'é"😀'}}}),
        ("sqs", "send_message", {"QueueUrl": "https://sqs.eu-west-1.amazonaws.com/1/q", "MessageBody": "{}"}),
        ("secretsmanager", "get_secret_value", {"SecretId": "crm"}),
        ("s3", "get_object", {"Bucket": "stack-bucket", "Key": "config/a b+é~.json"}),
    ],
)
def test_on_aws_it_would_send_what_boto3_does_where_boto3_does_with_botocores_signature(service, method, params):
    """Both are stopped before they connect."""
    on_aws = IN_A_FUNCTION | {"AWS_ENDPOINT_URL": "", "AWS_REGION": "eu-west-1"}  # empty, as in the template
    with (
        mock.patch.dict("os.environ", on_aws),
        mock.patch.object(URLLib3Session, "send", capture),
        mock.patch.object(short_cut._Connection, "exchange", capture),
        time_machine.travel(1_800_000_000, tick=False),
    ):
        with pytest.raises(Sent) as by_boto3:
            getattr(boto3_client(service, "eu-west-1"), method)(**params)
        with pytest.raises(Sent) as by_us:
            getattr(short_cut.ShortCut(service, lambda: None), method)(**params)
        theirs, (connection, verb, path, headers, body) = by_boto3.value.args[1], by_us.value.args
        unsigned = {name: value for name, value in headers.items() if name in ("content-type", "x-amz-target")}
        again = AWSRequest(verb, theirs.url, unsigned, body)
        signer = S3SigV4Auth if service == "s3" else SigV4Auth
        signer(Credentials("local", "s3cret", "a/token="), service, "eu-west-1").add_auth(again)

    assert (verb, f"https://{connection.name}{path}", connection.port) == (theirs.method, theirs.url, 443)
    assert (json.loads(body or "0"), unsigned) == (
        json.loads(theirs.body or "0"),
        {name: theirs.headers[name].decode() for name in unsigned},
    )
    assert headers["Authorization"] == again.headers["Authorization"]


class Dynamo(LoopbackServer):
    def answer(self, path, headers, body):
        self.answered = json.loads(body)
        return {"Item": {"by": {"S": "boto3" if "Boto3" in headers.get("User-Agent", "") else "short cut"}}}


@pytest.fixture
def dynamo():
    with Dynamo() as dynamo, mock.patch.dict("os.environ", IN_A_FUNCTION | {"AWS_ENDPOINT_URL": dynamo.url}):
        dynamo.client = short_cut.ShortCut("dynamodb", partial(boto3_client, "dynamodb"))
        yield dynamo


def test_whatever_is_not_a_plain_answer_is_left_to_boto3(dynamo):
    throttled = {"__type": "a#ThrottlingException"}
    damaged = {"x-amz-crc32": zlib.crc32(b"other")}
    outages = [
        None,
        (400, {}, throttled),
        (403, {}, "[]"),
        (503, {}, "<html>"),
        (200, damaged, {}),
        (200, {"Content-Length": 9}, "{}"),
    ]
    answered_by = []
    for dynamo.outages[:] in ([each] for each in outages):
        answered_by.append(dynamo.client.get_item(TableName="calls", Key={})["Item"]["by"]["S"])

    assert answered_by == ["short cut", *["boto3"] * 5]


def test_a_transaction_is_sent_again_under_the_same_token(dynamo):
    dynamo.outages = [(500, {}, {})]
    with mock.patch("uuid.uuid4", side_effect=["first", *["later"] * 9]):
        dynamo.client.transact_write_items(TransactItems=[{"Put": {"TableName": "calls", "Item": {}}}])

    assert (dynamo.attempts, dynamo.answered["ClientRequestToken"]) == (2, "first")


def test_a_failed_condition_is_told_as_boto3_tells_it(rig):
    table = rig.deployment.resources["Sessions"]["Ref"]
    put = {"TableName": table, "Item": {"id": {"S": "a"}}, "ConditionExpression": "attribute_not_exists(id)"}
    put["ReturnValuesOnConditionCheckFailure"] = "ALL_OLD"
    with mock.patch.dict("os.environ", IN_A_FUNCTION):
        ours = short_cut.ShortCut("dynamodb", lambda: None)
    ours.put_item(**put)

    def told(client):
        with pytest.raises(ClientError) as single:
            client.put_item(**put)
        with pytest.raises(ClientError) as several:
            client.transact_write_items(TransactItems=[{"Put": put}])
        return (
            single.value.response["Error"]["Code"],
            single.value.response["Item"],
            several.value.response["CancellationReasons"],
        )

    assert told(ours) == told(rig.deployment.clients["dynamodb"])


def test_it_is_closed_outside_a_function_and_to_settings_that_only_boto3_knows():
    def is_open(**variables):
        with mock.patch.dict("os.environ", variables):
            return short_cut.is_open_to("dynamodb")

    assert (is_open(**IN_A_FUNCTION), is_open()) == (True, False)
    assert not is_open(**IN_A_FUNCTION, AWS_USE_FIPS_ENDPOINT="true")
    assert not is_open(**IN_A_FUNCTION, AWS_REGION="cn-north-1")
