"""A deterministic simulator of the real runtime. See docs/simulator.md."""
