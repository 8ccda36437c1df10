"""Takes targets to verified files in the build folder: status, scheduling and publishing."""
