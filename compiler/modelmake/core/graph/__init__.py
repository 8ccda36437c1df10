"""What is to be built, and what came of it: actions, targets, results and events."""
