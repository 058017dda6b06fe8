"""The route that tells why a key is as it is."""

from fastapi import APIRouter

router = APIRouter(prefix="/api/v2/pipelines/{name}", tags=["inspection"])
