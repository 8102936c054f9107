"""The detector of insect layers, take-off and landing."""
