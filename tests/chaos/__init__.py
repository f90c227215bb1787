"""Seeded faults on three real brokers. See docs/failures.md."""
