"""The compact insect network and its recipe."""
