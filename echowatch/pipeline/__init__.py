"""The path that every input takes: read it, run the detector, and commit the results."""
