"""Readers that turn every form of ionogram into one echo grid."""
