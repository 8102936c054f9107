"""Model bundles, and the back ends that run them. Nothing here knows about an instrument."""
