"""Naming a failure, and the ledger of known ones."""
