"""Pin the present surface. In the diff, a line may only be added, or grow by what is optional."""

from tests.surface.describe import PINNED, surface

PINNED.write_text("\n".join(surface()) + "\n")
