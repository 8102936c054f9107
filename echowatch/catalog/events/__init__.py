"""Storing results, joining them into events, and keeping hourly totals and alerts up to date."""
