"""Starts, follows and reports a pipeline's verifications, for `run` and `serve` alike."""
