"""`make demo`: a small shop in a throw-away PostgreSQL, kept in step with a throw-away Redis."""
