"""The files in events/, each through its function. Those that name a call name CALL_ID."""

import json
from unittest import mock

import pytest

from callgate.domain.connection_waits import Wait
from callgate.services.backend import Backend
from callgate_cli import bundle

CALL_ID = "call_0663750000000000000000000000beef"
NO_FAILURES = {"batchItemFailures": []}


def sample(name):
    return json.loads((bundle.ROOT / "events" / f"{name}.json").read_text())


@pytest.fixture
def rig(rig, upstream, hook):
    roles = ["agent", "approver", "auditor", "admin"]
    rig.apply(
        {
            "mcpServers": {"shop": {"url": upstream.url}},
            "capabilityAliases": {"shop.echo": "shop.lookup_order"},
            "policy": {"requireApproval": ["shop.pay"], "webhook": hook.settings | {"id": "tickets"}},
            "principals": {role: {"key": f"demo-{role}-key", "roles": [role]} for role in roles},
        }
    )
    return rig


def start(rig, tool):
    with mock.patch.object(Backend, "new_id", return_value=CALL_ID):
        return rig.person("demo-agent").start(tool, {"amount": 1})


def test_every_function_has_a_sample(rig):
    assert {path.stem for path in (bundle.ROOT / "events").glob("*.json")} == rig.deployment.functions.keys()


def test_intake(rig):
    answer = rig.invoke("intake", sample("intake"))

    assert (answer["statusCode"], json.loads(answer["body"])["status"]) == (202, "queued")


def test_executor(rig, upstream):
    start(rig, "shop.echo")

    assert rig.invoke("executor", sample("executor")) == NO_FAILURES
    assert len(upstream.runs) == 1


def test_approval_callback(rig):
    start(rig, "shop.pay")

    assert rig.invoke("approval_callback", sample("approval_callback")) == NO_FAILURES
    assert rig.backend.calls.get(CALL_ID).approval.task_token == "a-task-token"


def test_console(rig):
    [server] = json.loads(rig.invoke("console", sample("console"))["body"])["servers"]

    assert (server["id"], server["breaker"]["state"]) == ("shop", "closed")


def test_relay(rig):
    assert rig.invoke("relay", sample("relay")) == NO_FAILURES
    assert [json.loads(body)["record_id"] for body in rig.messages("AuditQueue")] == [CALL_ID]


def test_audit_writer(rig):
    stored = sample("relay")["Records"][0]["dynamodb"]["NewImage"]
    rig.deployment.clients["dynamodb"].put_item(TableName=rig.deployment.resources["ToolRequests"]["Ref"], Item=stored)

    assert rig.invoke("audit_writer", sample("audit_writer")) == NO_FAILURES
    assert [event["call_id"] for event in rig.person("demo-auditor").events()] == [CALL_ID]


def test_notifier(rig, hook):
    start(rig, "shop.pay")

    assert rig.invoke("notifier", sample("notifier")) == NO_FAILURES
    assert [(each["event"], each["approval"]["call_id"]) for each in hook.events] == [("approval.requested", CALL_ID)]


def test_connection_poller(rig):
    rig.backend.connections.waits.save(
        Wait(
            id=CALL_ID.replace("call", "wait"),
            origin=rig.backend.calls.get(start(rig, "shop.echo")["call_id"]).origin,
            connectors=["mail"],
            pending=["mail"],
            until=0,
            created_at=0,
            updated_at=0,
        )
    )

    assert rig.invoke("connection_poller", sample("connection_poller")) == NO_FAILURES
    assert rig.backend.connections.waits.get(CALL_ID.replace("call", "wait")).status == "timeout"


def test_sweeper(rig):
    start(rig, "shop.echo")
    rig.jump(31)

    assert rig.invoke("sweeper", sample("sweeper")) == {"taken_up": 1}


def test_stdio_runner(rig):
    report = rig.invoke("stdio_runner", sample("stdio_runner"))

    assert "it did not start" in report["failure"]["message"]


def test_checkpointer(rig):
    assert [head["position"] for head in rig.invoke("checkpointer", sample("checkpointer"))["heads"]] == [1]
