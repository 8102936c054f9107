"""One detector per stream: pure functions from observations to detections and events."""
