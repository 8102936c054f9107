"""The SQLite catalogue: schema, ledger, results, event tracking and queries."""
