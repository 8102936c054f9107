"""Which files and sources are known, and what is still to be done with them."""
