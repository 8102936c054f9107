"""The service: start-up, a supervisor for each stream, polling, health, metrics and alerts."""
