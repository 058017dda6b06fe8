"""A bridge to real Debezium, for MongoDB, SQL Server and Oracle, and for PostgreSQL on request."""
