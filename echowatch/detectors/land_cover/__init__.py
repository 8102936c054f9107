"""Five-class maps from Sentinel-1 scenes, and the changes between passes."""
