"""The PostgreSQL collector: COPY, then pgoutput."""
