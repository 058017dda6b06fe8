"""Measures OpenRDI beside the software that RDI is built on. `make bench ARGS=--help` lists the options."""
