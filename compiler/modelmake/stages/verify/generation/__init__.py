"""The checks of a model that generates, which run its parts together from an empty cache."""
