"""Every netCDF file that echowatch writes follows the CF conventions, and none of its outputs is taken as an input."""
