"""`runner compare --against`: a commit and the working tree, timed in turns."""
