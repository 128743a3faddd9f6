"""The wiring between the stages: from a claimed job to its result and its messages."""
