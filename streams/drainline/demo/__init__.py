"""`drainline demo`: real processes, a real fault, and a check of what came of it."""
