"""`runner explain`: where the time of a measured experiment goes."""
