"""Checks for the optional dependencies of the extra `train`, which the default install lacks."""

from importlib.util import find_spec


class MissingExtraError(ImportError):
    """A library of the extra `train` is not installed."""


def is_installed(module: str) -> bool:
    return find_spec(module) is not None


def require_train_extra(purpose: str, *modules: str) -> None:
    """Raise MissingExtraError unless all `modules` are installed.

    `purpose`, such as "Fine-tuning", is the subject of the error message.
    """
    if missing_modules := [module for module in modules if not is_installed(module)]:
        raise MissingExtraError(
            f"{purpose} needs {' and '.join(missing_modules)}. "
            'Install the training libraries with: pip install "q2-seqembed[train]"'
        )
