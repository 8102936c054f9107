"""Physics-based instruments with exact labels, for the demo, the tests and training."""
