"""Domben et al. (2023): UNet and UNet++ on pictures of electron density."""
