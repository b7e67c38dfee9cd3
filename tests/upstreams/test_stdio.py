import json
import sys
from pathlib import Path
from threading import Thread

import psutil
import pytest

from tests.support.mcp import text_of
from tests.support.people import configuration, error_of
from tests.support.rig import eventually

PROGRAM = Path(__file__).parents[1] / "support" / "program.py"


@pytest.fixture
def notes(tmp_path):
    yield tmp_path / "notes"
    for child in psutil.Process().children():
        if str(tmp_path / "notes") in child.cmdline():
            child.kill()


@pytest.fixture
def serve(rig, upstream, notes):
    def serve(*options, **settings):
        server = {
            "command": sys.executable,
            "args": ["-S", str(PROGRAM), str(notes), *options],
            "env": {"API_TOKEN": "the-s3cret"},
        }
        rig.apply(configuration(upstream) | {"mcpServers": {"bank": server | settings}})

    return serve


def test_the_program_stays_warm_and_a_crash_is_unknown_and_is_not_sent_again(rig, serve, notes, log_text):
    serve()
    first, second = (text_of(rig.call("work").json()["data"]) for _ in range(2))
    crashed = rig.call("work", {"crash": True})
    rig.recover()

    assert first == second != text_of(rig.call("work").json()["data"])
    assert error_of(crashed) == (502, "UPSTREAM_ERROR", "unknown")
    assert notes.read_text().count("tools/call") == 4
    assert "s3cret" not in first + json.dumps(rig.everything()) + log_text()
    assert rig.requests_of("stdio_runner") == []


def test_a_result_may_be_larger_than_a_function_can_answer(rig, serve):
    serve()
    answer = rig.call("work", {"size": 7 * 2**20}).json()

    assert (answer["ok"], rig.calls()[0].outcome.result.size > 7 * 2**20) == (True, True)


def test_the_program_is_told_of_a_time_out_and_of_a_cancel(rig, serve, notes):
    serve(timeoutMs=300)
    assert error_of(rig.call("work", {"stall": True})) == (504, "UPSTREAM_TIMEOUT", "unknown")
    eventually(lambda: "notifications/cancelled" in notes.read_text())

    serve(timeoutMs=120_000)
    pending = rig.agent.start("work", {"stall": True})
    Thread(
        target=lambda: eventually(lambda: notes.read_text().count("tools/call") == 2) and rig.agent.cancel(pending)
    ).start()
    rig.settle()

    assert error_of(rig.agent.fetch(pending)) == (400, "OPERATION_CANCELLED", "unknown")
    assert eventually(lambda: notes.read_text().count("notifications/cancelled") == 2)


def test_a_program_that_does_not_start_says_why_without_its_credentials(rig, serve):
    serve()
    serve("--fail")
    refused = rig.call("work")
    serve(command="no-such-program")

    assert error_of(refused) == (503, "SERVER_UNREACHABLE", "not_started")
    assert "Error: the token <redacted> was refused" in refused.text
    assert "No such file or directory: no-such-program" in rig.call("work").text
