"""The keywords that several rules take, and their checks."""
