"""JAX primitives and their rules."""
