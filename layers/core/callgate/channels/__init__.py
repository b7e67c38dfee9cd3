"""Slack and webhooks: how approvals reach people, and how their decisions are proved to be theirs."""
