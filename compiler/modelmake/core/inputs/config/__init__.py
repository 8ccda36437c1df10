"""Config files, which are keyed on their parsed values."""
