"""`runner export` and `runner verify`: a folder that runs what was measured, without evenbench."""
