"""Models of the sentence-transformers library, read from their files without that library."""
