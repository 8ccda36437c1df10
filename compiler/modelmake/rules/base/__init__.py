"""What every rule is made of: `Rule`, `Target` and `Artifact`."""
