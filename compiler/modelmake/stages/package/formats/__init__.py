"""The layout of each client. A module's `lay_out` takes the variants, and gives a `Layout`."""
