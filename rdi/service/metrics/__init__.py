"""Metric collections for the API, and Prometheus metrics under RDI's names and paths."""

from rdi.service.metrics.collection import Collection, collection_names, collections, replicas
from rdi.service.metrics.routes import router

__all__ = ["Collection", "collection_names", "collections", "replicas", "router"]
