"""`make demo`: a small shop in PostgreSQL is kept in step with Redis, moved to Flink, and moved back."""
