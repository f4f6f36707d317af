"""HTML reports and figures, rendered from the results of `core`."""
