"""Checks an artifact: that it runs (`quick`), and that it agrees with its source (`full`)."""
