"""One module for each group of related actions, with each action beside its registration."""
