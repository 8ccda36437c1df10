"""The actions that several rules declare, such as linking and verification."""
