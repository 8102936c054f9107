"""A simulated incoherent scatter radar, looking at the summer mesosphere."""
