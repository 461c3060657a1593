"""Plays one case on real ranks, and records what they held."""
