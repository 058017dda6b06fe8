"""Collects from MySQL and MariaDB: a snapshot, then the binary log."""
