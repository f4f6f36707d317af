"""For tests only: make rachis and Debian's q2-types resemble the current distribution.

`qiime2` and `qiime2.*` become aliases of `rachis`, and q2-types gains `LinkedSequence`.
"""

import importlib
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader

import pandas
import rachis
from linked_sequence import register_linked_sequence

# Debian's q2-types, which these stacks reuse, still calls this. pandas 2 removed it.
pandas.Series.iteritems = pandas.Series.items


class RachisAliasImporter:
    def find_spec(self, name, path=None, target=None):
        return ModuleSpec(name, self) if name.startswith("qiime2.") else None

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        rachis_module = importlib.import_module(module.__name__.replace("qiime2", "rachis", 1))
        sys.modules[module.__name__] = rachis_module


class FeatureDataLoader(SourceFileLoader):
    """Registers `LinkedSequence` as soon as `q2_types.feature_data` has been imported."""

    @classmethod
    def find_spec(cls, name, path=None, target=None):
        if name != "q2_types.feature_data":
            return None
        spec = PathFinder.find_spec(name, path)
        spec.loader = cls(name, spec.origin)
        return spec

    def exec_module(self, module):
        super().exec_module(module)
        register_linked_sequence(module)


sys.meta_path[:0] = [RachisAliasImporter(), FeatureDataLoader]
sys.modules[__name__] = rachis
