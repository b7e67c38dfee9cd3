"""The `callgate` command."""
