"""`make test` tries the same few examples every time. `make fuzz` tries many, and new ones."""

from hypothesis import HealthCheck, settings

_UNTIMED = {"deadline": None, "suppress_health_check": [HealthCheck.too_slow]}

settings.register_profile("short", max_examples=60, derandomize=True, database=None, **_UNTIMED)
settings.register_profile("fuzz", max_examples=5000, derandomize=False, print_blob=True, **_UNTIMED)
settings.load_profile("short")
