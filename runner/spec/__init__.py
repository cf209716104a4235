"""Specs: TOML to frozen, validated experiments. Nothing here has side effects."""
