"""Watched folders and polled archives."""
