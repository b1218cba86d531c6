"""The repair methods. Each name in `catalogue.REPAIRS` is a module here, with a `METHOD`."""
