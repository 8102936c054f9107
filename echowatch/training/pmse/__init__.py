"""The compact PMSE network and its recipe."""
