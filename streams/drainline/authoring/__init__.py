"""What the author of an agent sees."""
