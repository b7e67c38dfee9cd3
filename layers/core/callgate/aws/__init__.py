"""Thin wrappers around AWS services: the only place that uses boto3."""
