"""Bytes and names: the codecs for schemas/, and the specs in topics/."""
