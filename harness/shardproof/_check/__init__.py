"""The checker works out from a history what is wrong. It knows nothing of the ledger."""
