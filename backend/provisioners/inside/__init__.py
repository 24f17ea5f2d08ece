"""What an environment of either kind is given, to make it its owner's."""
