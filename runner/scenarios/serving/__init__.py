"""Times a model under concurrent requests: how much traffic it takes, within which latency, and at what cost."""
