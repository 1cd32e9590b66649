"""The compile cache: bundles, found again by all that went into them."""
