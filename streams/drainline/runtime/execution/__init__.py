"""Inside one attempt: steps, effects, waits, and what the turn sends and streams."""
