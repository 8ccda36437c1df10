"""The range of float16."""

LARGEST = 65504.0
SMALLEST = 2.0**-14
"""The smallest normal number. Below it digits are lost, and some devices give zero."""

# Room for inputs that are larger than the samples: twice as large, if they are cubed.
_HEADROOM = 8
HIGH = LARGEST / _HEADROOM
LOW = SMALLEST * 4
"""A computed tensor fits if its largest magnitude is from `LOW` to `HIGH`."""
