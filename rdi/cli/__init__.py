"""The redis-di command."""
