"""The remote cache: a store that machines share. Nothing in it is believed until it has been checked."""
