"""The long-running service, and the processing path that one-off commands share with it."""
