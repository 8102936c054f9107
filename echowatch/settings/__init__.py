"""The settings file, the home folder, and the choice of model for each stream."""
