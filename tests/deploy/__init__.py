"""Checks of deploy/."""
