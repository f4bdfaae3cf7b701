"""How well a config does on a file, as figures and as a page."""
