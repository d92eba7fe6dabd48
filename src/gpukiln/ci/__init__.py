"""GitHub Actions: the workflows, and the decisions that their jobs ask gpukiln to make."""
