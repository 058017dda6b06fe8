"""rdi-migrate: moves a live pipeline to the Flink processor and back, through API v2 and plain Redis."""
