"""The writer's part of `verify`. docs/internals/convergence.md explains it."""
