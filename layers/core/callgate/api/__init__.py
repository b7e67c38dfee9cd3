"""The HTTP API: routes, authentication, and the map from errors to statuses."""
