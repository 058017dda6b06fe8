"""The routes that verify a pipeline's targets, and wait for them."""

from fastapi import APIRouter

router = APIRouter(prefix="/api/v2/pipelines/{name}", tags=["inspection"])
