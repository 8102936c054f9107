"""The compact spread-F network and its recipe."""
