"""Compares what a target holds with what a job gives. It only reads."""
