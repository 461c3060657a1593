"""What suites are written with: assertions that put the checker's differences to the ledger."""
