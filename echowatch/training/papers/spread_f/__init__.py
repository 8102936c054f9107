"""The spread-F paper: a frozen ImageNet network under a small trained head."""
