"""The pages for browsing and review."""
