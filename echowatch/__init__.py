"""echowatch: a daemon that watches radar streams and catalogues the events in them."""
