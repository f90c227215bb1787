"""Check the guarantees against the raw topics.

Nothing here uses the protocol core or the codecs, so that a bug in them cannot vouch for itself.
"""

from drainline.verify.report import Coverage, Report, Violation
from drainline.verify.run import verify

__all__ = ["Coverage", "Report", "Violation", "verify"]
