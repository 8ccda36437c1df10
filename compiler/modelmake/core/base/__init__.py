"""What all the engine uses: errors, hashing, paths, file stamps and locks."""
