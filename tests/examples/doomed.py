"""The example that TEST_EXAMPLE names, whose worker is killed just after the first refund."""

import importlib
import os
import signal
from pathlib import Path

import shop

pay_back = shop.pay_back


def pay_back_and_die(effect, order):
    receipt, marker = pay_back(effect, order), Path(os.environ["TEST_FOLDER"], "died")
    if not marker.exists():
        marker.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return receipt


shop.pay_back = pay_back_and_die
pool = importlib.import_module(os.environ["TEST_EXAMPLE"]).pool
