"""From a feature table and its sequences' vectors to a vector for each sample."""
