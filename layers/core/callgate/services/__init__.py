"""Use cases. Each takes a `Backend` and knows nothing of HTTP or of Lambda."""
