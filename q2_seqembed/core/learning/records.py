"""The records that a predictor and its predictions keep of the fit, which reports describe."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Annotated

from ..base.records import Key
from .dependence import Concordance
from .design import Design
from .folds import FoldPlan


@dataclass(frozen=True, kw_only=True)
class SampleMethod:
    """A model of sample vectors: an ensemble of a linear model and forests."""

    inverse_regularization: Annotated[
        float, Key("strength")
    ]  # The linear model's C, or 0 without one.
    forests: Annotated[list[str], Key("forests")]
    priors: Annotated[str | None, Key("priors")]  # None for a regression.
    encoder: Annotated[str, Key("encoder")]  # Its fingerprint.
    aggregation: Annotated[str, Key("aggregation")]
    sampling_depth: Annotated[int | None, Key("sampling_depth")]
    estimator: Annotated[str, Key("estimator")] = "auto"  # As requested.
    # This and the next two are recorded from format 3 on.
    trees: Annotated[int, Key("trees")] = 300
    find_groups: Annotated[bool, Key("find_groups")] = True
    exclude_rare_classes: Annotated[bool, Key("exclude_rare_classes")] = False
    keep_organelles: Annotated[bool, Key("keep_organelles")] = True
    # The number of exact sequences that a second model uses, for samples of the same amplicon.
    exact_sequence_count: Annotated[int, Key("exact_sequences")] = 0
    # Whether the features came with a harmonized taxonomy.
    harmonized_taxonomy: Annotated[bool, Key("harmonized_taxonomy")] = False
    # Whether a regression was fitted to the target's logarithm.
    log_transformed: Annotated[bool, Key("logarithm")] = False


@dataclass(frozen=True, kw_only=True)
class TokenMethod:
    estimator: Annotated[str, Key("estimator")]
    tokens: Annotated[int, Key("tokens")]
    tokenizer: Annotated[str, Key("tokenizer")]
    selection: Annotated[str, Key("selection")]


@dataclass(frozen=True)
class KernelChoice:
    solver: Annotated[str, Key("solver")]
    penalty: Annotated[float, Key("penalty")]
    kernel: Annotated[str, Key("kernel")]


@dataclass(frozen=True)
class KernelMethod:
    # By group; a model for all groups has the name "".
    voters: Annotated[dict[str, list[KernelChoice]], Key("voters")]


@dataclass(frozen=True)
class SampleSize:
    """A score's sample size in subjects or other items; for classes, the second largest class's."""

    unit_count: Annotated[int, Key("number")]
    noun: Annotated[str, Key("noun")]
    # Whether there are more, in studies that cannot be scored.
    in_some_studies: Annotated[bool, Key("in_some_studies")] = False

    @classmethod
    def from_design(cls, design: Design, scored_count: int) -> SampleSize:
        noun = design.noun if design.subjects is None else "subject"
        return cls(
            scored_count, noun, in_some_studies=scored_count < design.count_independent_units()
        )


@dataclass(frozen=True, kw_only=True)
class FitRecord:
    """The method and training set of a model. `size` counts the training samples or sequences."""

    label: Annotated[str, Key("label")]
    size: Annotated[int, Key("size")]
    class_sizes: Annotated[list[int], Key("class_sizes")]
    method: Annotated[SampleMethod | TokenMethod | KernelMethod, Key("method")]
    # The rank at which the labels were truncated, if they were lineages.
    rank: Annotated[str | None, Key("rank")] = None
    positive_class: Annotated[str | None, Key("positive_class")] = None
    subjects: Annotated[int | None, Key("subjects")] = None
    studies: Annotated[list[str], Key("studies")] = field(default_factory=list)
    # Training samples by 16S region.
    regions: Annotated[dict[str, int], Key("regions")] = field(default_factory=dict)

    @property
    def has_balanced_priors(self) -> bool:
        """Whether the probabilities assume uniform class priors."""
        return isinstance(self.method, SampleMethod) and self.method.priors == "balanced"

    @property
    def sampling_depth(self) -> int | None:
        return self.method.sampling_depth if isinstance(self.method, SampleMethod) else None

    @property
    def max_sample_size(self) -> SampleSize:
        """An upper bound on a score's sample size, for a fit that has no `ScoreChecks`."""
        noun = "sample" if isinstance(self.method, SampleMethod) else "sequence"
        return SampleSize(min(sorted(self.class_sizes)[-2:], default=self.size), noun)


@dataclass(frozen=True)
class DetectedGrouping:
    """A metadata column that was detected automatically and used to group the folds."""

    column: Annotated[str, Key("column")]
    role: Annotated[str, Key("role")]  # "subjects" or "studies".


@dataclass(frozen=True)
class SensitivityScore:
    """The score with all samples rarefied to `depth`, and all reads truncated to `length`."""

    score: Annotated[float, Key("score")]
    depth: Annotated[int | None, Key("depth")]
    length: Annotated[int | None, Key("length")]


@dataclass(frozen=True, kw_only=True)
class ScoreChecks:
    """Checks of a score that need the training samples, stored for users who lack them.

    `confounder_concordances` has, for each technical confounder that the sensitivity analysis did
    not remove, the model's concordance within the strata of that confounder.
    """

    sample_size: Annotated[SampleSize, Key("units")]
    has_one_label_per_study: Annotated[bool, Key("one_label_a_study")]
    confounder_concordances: Annotated[dict[str, Concordance], Key("among_alike")]


@dataclass(frozen=True, kw_only=True)
class Validation:
    """The cross-validated score, its repeats with other folds, and its permutation scores."""

    plan: Annotated[FoldPlan, Key("plan")]
    measure: Annotated[str, Key("measure")]
    score: Annotated[float, Key("score")]
    # The bounds of the score's 95% confidence interval.
    interval: Annotated[list[float] | None, Key("interval")] = None
    detected_groupings: Annotated[list[DetectedGrouping], Key("found")] = field(
        default_factory=list
    )
    # Set if the label was associated with depth or read length.
    sensitivity: Annotated[SensitivityScore | None, Key("evened")] = None
    # None for sequences, and from earlier releases.
    checks: Annotated[ScoreChecks | None, Key("checks")] = None
    repeat_scores: Annotated[list[float], Key("repeats")] = field(default_factory=list)
    permutation_scores: Annotated[list[float], Key("shuffles")] = field(default_factory=list)

    @property
    def p_value(self) -> float:
        return (sum(score >= self.score for score in self.permutation_scores) + 1) / (
            len(self.permutation_scores) + 1
        )
