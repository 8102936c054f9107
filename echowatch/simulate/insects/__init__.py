"""Simulated insect migration, as a counting radar and as a cloud radar see it."""
