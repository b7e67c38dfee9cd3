"""Checks hash chains as docs/audit.md tells an outsider to, without Callgate's code."""

import hashlib

import rfc8785


def assert_chains_are_whole(events):
    heads = {}
    assert len({event["id"] for event in events}) == len(events)
    for event in sorted(events, key=lambda event: event["position"]):
        position, previous = heads.get(event["chain"], (0, "0" * 64))
        content = {name: value for name, value in event.items() if name != "hash"}
        assert (event["position"], event["prev_hash"]) == (position + 1, previous)
        assert event["hash"] == hashlib.sha256(rfc8785.dumps(content)).hexdigest()
        heads[event["chain"]] = (event["position"], event["hash"])
