"""The methods of the spread-F paper, Luwanga et al. (2022)."""
