"""The classic processor: one asyncio worker a pipeline."""
