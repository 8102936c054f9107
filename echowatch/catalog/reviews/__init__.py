"""People's reviews: storing them, and applying them to events."""
