"""What a fused call computes. Every node is immutable and hashable, and none mentions JAX."""
