"""Collectors: one folder a kind of source, one shared sink."""
