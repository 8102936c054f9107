"""Making and storing datasets of labelled samples. No torch is needed."""
