"""One file for each stream, which names all its parts, and the registry of streams."""
