"""`redis-di scaffold`: a first pipeline folder, from flags or from questions."""
