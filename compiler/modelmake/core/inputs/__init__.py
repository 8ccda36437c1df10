"""What an action depends on: its declared inputs, its reads, and the key that is made of them."""
