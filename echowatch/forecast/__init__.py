"""The forecast of spread-F, as pure functions of a site's history and the space-weather indices."""
