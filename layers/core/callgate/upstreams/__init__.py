"""Clients for the servers that hold the tools."""
