"""The services under any order of requests and deliveries, with messages repeated, delayed and lost."""

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    Bundle,
    RuleBasedStateMachine,
    consumes,
    invariant,
    multiple,
    rule,
    run_state_machine_as_test,
)

from tests.guarantees.verdicts import broken_promises
from tests.support.chains import assert_chains_are_whole
from tests.support.people import NO_WAIT, configuration
from tests.support.rig import Rig


def test_promises_hold_in_any_order(upstream):
    class System(RuleBasedStateMachine):
        calls = Bundle("calls")
        messages = Bundle("messages")

        def __init__(self):
            super().__init__()
            upstream.reset()
            self.rig = Rig().__enter__()
            self.rig.apply(configuration(upstream, policy={"requireApproval": ["bank.pay"]}))
            self.answers = {}

        @rule(target=calls, tool=st.sampled_from(["pay", "pay", "echo"]), key=st.sampled_from("ab"))
        def ask(self, tool, key):
            response = self.rig.agent.call(tool, {"amount": 1, "key": key}, idempotency_key=tool + key, headers=NO_WAIT)
            call_id = response.json()["call_id"]
            return {"call_id": call_id, "approval_id": call_id.replace("call", "apr")}

        @rule(call=calls, move=st.sampled_from(["approve", "approve", "edit", "reject", "cancel"]))
        def decide(self, call, move):
            approver = self.rig.approver
            moves = {"approve": approver.approve, "reject": approver.reject, "cancel": self.rig.agent.cancel}
            moves["edit"] = lambda call: approver.approve(call, modified_args={"amount": 2, "key": call["call_id"]})
            assert moves[move](call).status_code in (200, 404, 409)

        @rule(target=messages)
        def intercept(self):
            """Take what is in flight. What is never delivered below is as good as lost."""
            self.rig.await_workflows()
            sources = [*self.rig.sources.queues, *self.rig.sources.streams]
            return multiple(*[(source, record) for source in sources for record in source.receive()])

        @rule(message=messages)
        def deliver_and_keep_a_copy(self, message):
            source, record = message
            source.deliver(self.rig.invoke, [record])

        @rule(message=consumes(messages))
        def deliver(self, message):
            self.deliver_and_keep_a_copy(message)

        @rule(secs=st.sampled_from([31, 301]))
        def let_time_pass(self, secs):
            self.rig.jump(secs)
            self.rig.sources.schedules[0].fire(self.rig.invoke)

        @invariant()
        def nothing_has_run_twice_and_no_answer_changes(self):
            keys = [(run.tool, run.args["key"]) for run in upstream.runs]
            assert len(keys) == len(set(keys))
            for call in self.rig.calls():
                if call.outcome:
                    assert self.answers.setdefault(call.id, (call.state, call.outcome)) == (call.state, call.outcome)

        def teardown(self):
            try:
                self.rig.recover()
                self.nothing_has_run_twice_and_no_answer_changes()
                events = self.rig.logged()
                assert_chains_are_whole(events)
                for call in self.rig.calls():
                    runs = [run.args["amount"] for run in upstream.runs if run.headers["idempotency-key"] == call.id]
                    assert (
                        broken_promises(call, len(runs), [each for each in events if each["call_id"] == call.id]) == []
                    )
                    assert runs in ([], [2 if call.was_edited else 1])
                    assert call.state != "unknown"
            finally:
                self.rig.__exit__()

    quick = settings(
        max_examples=12, stateful_step_count=30, suppress_health_check=list(HealthCheck), phases=[Phase.generate]
    )
    run_state_machine_as_test(System, settings=quick)
