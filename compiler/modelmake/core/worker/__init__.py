"""What runs outside the main process: fork servers, and the workers that they fork."""
