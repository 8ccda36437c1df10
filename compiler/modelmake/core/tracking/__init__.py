"""Records what Python code reads as it runs, in a worker or in a rules file."""
