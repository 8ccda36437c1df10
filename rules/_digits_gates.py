"""The gates of the digits models, on the images that were held out of their training."""

from modelmake import Metric

HELD_OUT = "models/digits_data.py:held_out_images"

ACCURATE = Metric("accuracy", HELD_OUT, at_least=0.97)
AS_GOOD_AS_ITS_SOURCE = Metric("accuracy", HELD_OUT, max_drop=0.01)
