"""Converting stored data of earlier formats to the current one, when it is loaded."""
