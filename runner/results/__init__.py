"""Reports, their store and statistics, and all that is derived from them."""
