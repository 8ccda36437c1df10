"""Rules check their arguments and declare actions. They import no framework and do no work.

Each public rule has a file or a package of its name, and imports no other. What they share is in `base`,
`keywords`, `inputs` and `actions`.
"""
