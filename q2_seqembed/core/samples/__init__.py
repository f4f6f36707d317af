"""Sample vectors, and the models fitted on them."""
