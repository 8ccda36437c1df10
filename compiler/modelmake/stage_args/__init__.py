"""The typed arguments that rules pass to stages, and the constants that both need.

Each module serves one area of `stages/`, and imports no ML library. A field has the type that the stage
receives, so a rule passes an input as `File(path).arg`.
"""
