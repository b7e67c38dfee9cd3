"""A webhook receiver that verifies what it gets with the reference library, and a sender of signed decisions."""

import base64
import json
import secrets
from datetime import UTC, datetime, timedelta

from standardwebhooks import Webhook

from tests.support.loopback import LoopbackServer


def new_secret():
    return "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()


class Hook(LoopbackServer):
    def __init__(self):
        super().__init__()
        self.settings = {"url": f"{self.url}/hook", "secret": new_secret()}
        self.events = []
        self.ids = []

    def answer(self, path, headers, body):
        self.events.append(Webhook(self.settings["secret"]).verify(body, dict(headers)))
        self.ids.append(headers["webhook-id"])
        return {}

    @property
    def topics(self):
        return [event["event"] for event in self.events]


def signed(secret, fields, *, age_secs=0):
    """The keyword arguments of a POST."""
    body, message_id, at = json.dumps(fields), secrets.token_hex(8), datetime.now(UTC) - timedelta(seconds=age_secs)
    signature = Webhook(secret).sign(message_id, at, body)
    headers = {"webhook-id": message_id, "webhook-timestamp": str(int(at.timestamp())), "webhook-signature": signature}
    return {"url": "/v1/callbacks/webhook", "content": body, "headers": headers}
