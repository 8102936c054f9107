"""Sources, which fetch or watch for files, and readers, which turn files into observations."""
