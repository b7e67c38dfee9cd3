"""The local stack: template.yaml, built on moto. For development and tests only."""
