"""Readers that turn every form of EISCAT result into one height-time form."""
