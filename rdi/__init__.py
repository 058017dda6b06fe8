"""OpenRDI: keeps Redis in step with a database by change data capture."""
