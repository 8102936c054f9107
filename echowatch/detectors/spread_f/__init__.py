"""The spread-F detector."""
