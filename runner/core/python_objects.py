"""Hands an object of the user's program, such as a module or a function, to the workers as a file."""

import hashlib
import sys
from pathlib import Path
from typing import Any

from runner.core.cache import Cache
from runner.core.paths import cache_root
from runner.core.user_code import is_installed

PICKLED = "given.pkl"
_LOADER = f'''"""An object from evenbench's Python API. It loads only in the Python version that saved it."""

import pickle
from pathlib import Path

{{name}} = pickle.loads(Path(__file__).with_name("{PICKLED}").read_bytes())
'''


def as_location(given: Any) -> str:
    """`file.py:name` for it. Raises ValueError, which becomes a fault of the spec."""

    def make(folder: Path) -> dict[str, Any]:
        (folder / PICKLED).write_bytes(content)
        (folder / "given.py").write_text(_LOADER.format(name=name))
        return {}

    content, name = _pickled(given), getattr(given, "__name__", type(given).__name__)
    name = name if name.isidentifier() else "given"
    entry = Cache(cache_root()).get("objects", {"pickle": hashlib.sha256(content).hexdigest(), "name": name}, make)
    return f"{entry.folder / 'given.py'}:{name}"


def _pickled(given: Any) -> bytes:
    """The user's own code goes with it, as a worker cannot import that."""
    import cloudpickle

    files = ((module, getattr(module, "__dict__", {}).get("__file__")) for module in list(sys.modules.values()))
    own = [module for module, file in files if file and module.__name__ in sys.modules and not is_installed(Path(file))]
    added = {
        module.__name__: module for module in own if module.__name__ not in cloudpickle.list_registry_pickle_by_value()
    }
    try:
        for module in added.values():
            cloudpickle.register_pickle_by_value(module)
        return bytes(cloudpickle.dumps(given))
    except Exception as error:  # Whatever an object's own `__reduce__` raises.
        raise ValueError(f'cannot be sent to a worker ({error}); name a function, as in "file.py:build"') from error
    finally:
        for module in added.values():
            cloudpickle.unregister_pickle_by_value(module)
