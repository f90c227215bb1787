"""Decisions. Each reads the state and returns what to write; none changes anything."""
