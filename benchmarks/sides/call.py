"""call.py SCRIPT FUNCTION JSON_ARGUMENTS: prints the function's result as JSON, on the last line."""

import importlib
import json
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))
script, function, arguments = sys.argv[1:]
print("\n" + json.dumps(getattr(importlib.import_module(script), function)(*json.loads(arguments))))
