"""What differs between QIIME 2 2022.11 and the current framework."""

from functools import partial
from typing import Any

import qiime2.plugin
from q2_types import feature_data
from q2_types.feature_data import DNAFASTAFormat, FeatureData, Sequence
from qiime2.plugin import Int, Range

# The current framework has a type for this, which Galaxy leaves out of its forms.
Threads = getattr(qiime2.plugin, "Threads", None) or Int % Range(0, None)

# Debian's release has neither parsl nor collection outputs, which partitioned actions need.
SUPPORTS_PARALLEL = hasattr(qiime2.plugin, "Collection")

# The type of a study's reads, and its formats. Recent releases have one more, for the output of
# DADA2 with the pairs that it could not merge.
Reads = FeatureData[Sequence]
READ_FORMATS = [DNAFASTAFormat]
if hasattr(feature_data, "LinkedSequence"):
    Reads = FeatureData[Sequence | feature_data.LinkedSequence]
    READ_FORMATS.append(feature_data.LinkedDNAFASTAFormat)

if qiime2.__version__.startswith("2022."):
    from qiime2.core.archive import Archiver

    # It rejects artifacts from QIIME 2 2023.5 to 2024.10 for their archive version, 6, which has
    # the same files as 5 and only adds fields to the provenance.
    Archiver._FORMAT_REGISTRY.setdefault("6", Archiver._FORMAT_REGISTRY["5"])


def enable_resumption(action: Any) -> None:
    """Let a pipeline reuse the results of `action` from a recycle pool.

    The framework indexes a result by its inputs and then its parameters, but looks it up by the
    arguments in signature order. The two differ if an optional input follows a required parameter,
    as Python requires. Debian's release has no recycle pools.
    """
    signature = action.signature
    if hasattr(signature, "coerce_user_input"):
        signature.coerce_user_input = partial(_coerce_inputs_first, signature)


def _coerce_inputs_first(signature: Any, /, **arguments: Any) -> dict[str, Any]:
    coerced = type(signature).coerce_user_input(signature, **arguments)
    return dict(sorted(coerced.items(), key=lambda item: item[0] not in signature.inputs))
