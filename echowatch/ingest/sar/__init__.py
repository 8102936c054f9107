"""Sentinel-1 GRD products, from SAFE files to terrain-corrected backscatter."""
