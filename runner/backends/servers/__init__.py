"""Engines that run as servers. One client speaks to all, in OpenAI's protocol, and each adds a small profile."""
