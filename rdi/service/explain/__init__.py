"""Tells why a key is as it is, from the source, the jobs and the targets. It changes nothing."""
