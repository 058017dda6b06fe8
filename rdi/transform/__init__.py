"""Turns change events into target writes. Opens no sockets."""
