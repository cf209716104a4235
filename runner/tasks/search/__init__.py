"""Retrieval by an embedder, and ranking by a cross-encoder: the documents that answer a query."""
