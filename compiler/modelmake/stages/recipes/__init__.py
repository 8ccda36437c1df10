"""Recipes: computations on weights alone, which a graph stage describes and `derive` carries out.

A graph stage that would change a weight writes down how, and puts a new slot in its place. So it sees no
values, and does not run again for a new checkpoint.

The recipes of a stage are stored as one ONNX model. Its initializers are the slots that it starts from, and
small constants. Its nodes are standard operators, or the functions of `steps`. Its outputs are the slots of
one new table. Each slot's value is named by its location.
"""
