"""Stages. Each is a module, named as the request is, with `run(context, **arguments)` that returns a JSON object."""
