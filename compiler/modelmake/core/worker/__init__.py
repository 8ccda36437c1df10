"""The processes that run stages: fork servers, their workers, and the pool that starts them."""
