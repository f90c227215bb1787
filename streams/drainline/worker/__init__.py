"""A worker on real Kafka and a real disk."""

from drainline.worker.loading import load_pool
from drainline.worker.wiring import run_worker

__all__ = ["load_pool", "run_worker"]
