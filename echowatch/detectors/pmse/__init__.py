"""The PMSE detector."""
