"""The five land-cover classes of CORINE's first level. Their codes are 1 to 5, and 0 is no class."""

CLASSES = ("urban", "agriculture", "forest", "wetland", "water")
URBAN, AGRICULTURE, FOREST, WETLAND, WATER = range(1, 6)
LAND = (URBAN, AGRICULTURE, FOREST, WETLAND)
UNCLASSIFIED = "unclassified"
# In a label: land of any class, which is all that a water mask can say.
ANY_LAND = 6
PIXELS_PER_HECTARE = 100
COLOURS = ((0, 0, 0), (214, 47, 39), (240, 220, 130), (26, 120, 56), (152, 130, 200), (52, 130, 214))
