"""The routes that replay and empty dead-letter queues."""

from fastapi import APIRouter

router = APIRouter(prefix="/api/v2/pipelines/{name}", tags=["inspection"])
