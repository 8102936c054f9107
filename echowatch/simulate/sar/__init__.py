"""Simulated landscapes, Sentinel-1 products of them, and a Copernicus server."""
