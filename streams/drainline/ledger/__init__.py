"""The ledger: a Faust app that folds the journal and publishes each partition's frontier.

Importing Faust is slow, so import this package only to run a ledger.
"""

from drainline.ledger.service import run_ledger

__all__ = ["run_ledger"]
