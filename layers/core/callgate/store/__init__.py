"""How the domain is kept in DynamoDB, one module per table."""
