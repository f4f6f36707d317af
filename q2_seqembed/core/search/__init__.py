"""Search, taxonomic classification and clustering: a k-mer prefilter, then exact alignment."""
