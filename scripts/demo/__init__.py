"""`make demo`: events captured from real Debezium, through jobs, into a throw-away Redis."""
