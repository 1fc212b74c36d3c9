"""Runs programs in PyTorch, and records what they show beside their ports. Usage: python scripts/record/ported"""

import gzip
import importlib
import inspect
import json
import warnings
from pathlib import Path

from support import shown
from to_javascript import to_javascript

OUTPUT = Path(__file__).parents[3] / "engine/torch/api/fixtures/ported.json.gz"

warnings.simplefilter("ignore")
programs = []
for topic in ["tensors", "gradients", "training", "precision", "probability", "libraries"]:
    for name, program in list(vars(importlib.import_module(topic)).items()):
        if inspect.isfunction(program) and program.__module__ == topic:
            shown.clear()
            program()
            programs.append({"name": name, "source": to_javascript(inspect.getsource(program)), "shown": [*shown]})
OUTPUT.write_bytes(gzip.compress(json.dumps(programs, separators=(",", ":")).encode(), mtime=0))
