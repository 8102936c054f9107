"""Reading ionograms from pictures. `picture.py` is the way in."""
