"""A `Limit`: how workers split it, and who goes next on each. It is a courtesy, not a fence."""
