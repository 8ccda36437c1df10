"""The remote cache: a store that machines share. Everything read from it is checked first."""
