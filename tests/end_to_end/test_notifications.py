from tests.support.dev import Dev
from tests.support.hook import new_secret, signed
from tests.support.people import configuration
from tests.support.rig import eventually
from tests.support.slack import click, from_slack, shown


def test_a_quorum_from_slack_and_a_webhook_runs_the_call_although_both_were_down(tmp_path, upstream, slack, hook):
    slack.outages = [(429, {"Retry-After": "1"}, {"ok": False, "error": "ratelimited"})]
    hook.outages = [(503, {}, {})]
    secret, approver = new_secret(), {"tenant": "acme", "roles": ["approver"]}
    rule = {"name": "big", "when": "args.amount > 1000", "effect": "require_approval", "quorum": 2}
    fields = configuration(
        upstream,
        policy={"rules": [rule], "webhook": hook.settings},
        slack=slack.settings | {"botToken": "${secret:bot}"},
        principals={"dana": approver | {"slackUserId": "U1"}, "tickets": approver | {"callbackSecret": secret}},
    )
    with Dev(tmp_path, fields, options=["--secret", f"bot={slack.settings['botToken']}"]) as dev:
        pending = dev.agent.start("pay", {"amount": 5000})
        [message] = eventually(lambda: slack.messages)

        dev.person(None).post(**from_slack(click("U1", message, "Approve")))
        eventually(lambda: "Votes so far: dana." in shown(message))
        decision = {"approval_id": pending["approval_id"], "decision": "approve", "operator": "tickets"}
        dev.person(None).post(**signed(secret, decision))

        eventually(lambda: "The call succeeded." in shown(message) and "call.finished" in hook.topics)
        assert list(dict.fromkeys(hook.topics)) == ["approval.requested", "approval.granted", "call.finished"]
        assert (len(slack.messages), len(upstream.runs)) == (1, 1)
        assert "s3cret" not in dev.output
