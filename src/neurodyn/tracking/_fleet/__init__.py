"""Many equations of one kind and size, tracked in one call."""
