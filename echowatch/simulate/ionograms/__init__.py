"""A simulated ionosonde, from electron density to the files that archives hold."""
