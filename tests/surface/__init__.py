"""Everything that users' programs can depend on, one fact to a line."""
