"""Traces each distinct layer of a model once, and repeats its nodes for the layers that do the same.

`survey` finds those layers. While the model is traced, `marks` puts a node around each layer that is traced,
and one in place of each that is not. `copies` then fills them in.
"""
