"""`runner tune`: searches on one half of the data, confirms on the other, and writes the folder to ship."""
