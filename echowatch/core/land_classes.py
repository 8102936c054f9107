"""The five land-cover classes of CORINE's first level. In a map they are 1 to 5, and 0 is unclassified."""

CLASSES = ("urban", "agriculture", "forest", "wetland", "water")
URBAN, AGRICULTURE, FOREST, WETLAND, WATER = range(1, 6)
UNCLASSIFIED = "unclassified"
COLOURS = ((0, 0, 0), (214, 47, 39), (240, 220, 130), (26, 120, 56), (152, 130, 200), (52, 130, 214))
