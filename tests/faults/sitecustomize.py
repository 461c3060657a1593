"""Plants a fault in a real library, in any Python that has this folder on its path.

PLANTED_FAULT is SYSTEM.FUNCTION. The module SYSTEM_faults names the library's module in TARGET,
and its `plant` is given that module and the function, straight after the import.
"""

import importlib
import importlib.abc
import importlib.machinery
import os
import sys

system, _, name = os.environ["PLANTED_FAULT"].partition(".")
faults = importlib.import_module(f"{system}_faults")


class PlantAfterImport(importlib.abc.MetaPathFinder):
    def find_spec(self, module_name, path, target=None):
        if module_name != faults.TARGET:
            return None
        spec = importlib.machinery.PathFinder.find_spec(module_name, path)
        load = spec.loader.exec_module
        fault = getattr(faults, name)
        spec.loader.exec_module = lambda module: (load(module), faults.plant(module, fault))
        return spec


sys.meta_path.insert(0, PlantAfterImport())
