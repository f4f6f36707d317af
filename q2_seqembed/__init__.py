"""Fixed vector spaces for marker-gene sequences and samples.

The names below are the Python API. They are imported lazily, so that QIIME 2 does not import
scikit-learn at startup.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .api.classifier import SampleClassifier as SampleClassifier
    from .api.demo import load_demo as load_demo
    from .api.embedder import SampleEmbedder as SampleEmbedder
    from .api.estimator import SetAsideWarning as SetAsideWarning
    from .api.harmonization import harmonize as harmonize
    from .api.regressor import SampleRegressor as SampleRegressor
    from .api.sequences import classify_taxonomy as classify_taxonomy
    from .api.sequences import embed_sequences as embed_sequences

__version__ = "0.1.0.dev0"

_MODULE_BY_NAME = {
    "SampleClassifier": "classifier",
    "SampleEmbedder": "embedder",
    "SampleRegressor": "regressor",
    "SetAsideWarning": "estimator",
    "classify_taxonomy": "sequences",
    "embed_sequences": "sequences",
    "harmonize": "harmonization",
    "load_demo": "demo",
}
__all__ = list(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".api.{_MODULE_BY_NAME[name]}", __name__), name)


def __dir__() -> list[str]:
    return [*globals(), *_MODULE_BY_NAME]
