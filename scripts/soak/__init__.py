"""`make soak`: two pipelines under random writes and faults, compared with a model of their tables."""
