"""What operators do to a pool: the logic behind the commands."""
