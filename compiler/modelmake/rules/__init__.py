"""Rules check their arguments and declare actions. They import no framework and do no work."""
