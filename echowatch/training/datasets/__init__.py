"""Labelled samples: their form, their splits, and the places that they come from. No torch is needed."""
