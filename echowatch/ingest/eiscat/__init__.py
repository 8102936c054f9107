"""The PMSE stream's readers: EISCAT's formats, Madrigal's, and netCDF from other radars."""
