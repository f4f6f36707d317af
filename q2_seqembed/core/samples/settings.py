"""The settings of sample vectors and of the models fitted on them."""

from dataclasses import dataclass
from typing import Any

from ..base.settings import Settings, define_setting

_ESTIMATORS = (
    "auto takes {0} regression, unless extra trees clearly do better on folds within the training "
    "samples. average is the mean of {0} regression, a random forest and extra trees."
)


@dataclass(frozen=True, kw_only=True)
class SampleSettings(Settings):
    aggregation: str = define_setting(
        "landmarks",
        "How a sample's reads become one vector. landmarks counts them in groups of related "
        "organisms, and is the most accurate. mean averages their vectors, and is compact. clr "
        "weights that average by centred log-ratios, and is sensitive to sequencing depth.",
        ("landmarks", "clr", "mean"),
    )
    sampling_depth: int | None = define_setting(
        None,
        "Rarefy every sample to this many reads of the marker gene, and set shallower ones aside. "
        "Worth doing if depth differs between your groups, or is under about 5,000.",
        (1, None),
    )
    min_embedded: float = define_setting(
        0.5,
        "Set a sample aside if less than this fraction of its reads is the marker gene.",
        (0, 1),
    )
    keep_organelles: bool = define_setting(
        False,
        "Count the reads of chloroplasts and mitochondria like those of bacteria. By default they "
        "are set aside, since they come from the host, its food or algae.",
    )

    def to_fields(self) -> dict[str, Any]:
        """Return the settings by stored key."""
        return {
            "seed": self.seed,
            "aggregation": self.aggregation,
            "sampling_depth": self.sampling_depth,
            "min_embedded": self.min_embedded,
            "keep_organelles": self.keep_organelles,
        }

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> "SampleSettings":
        return cls(
            seed=fields["seed"],
            aggregation=fields["aggregation"],
            sampling_depth=fields["sampling_depth"],
            min_embedded=fields["min_embedded"],
            keep_organelles=fields["keep_organelles"],
        )

    def format_label(self) -> str:
        rarefied = f", rarefied to {self.sampling_depth:,} reads" if self.sampling_depth else ""
        organelles = ", keeping chloroplasts and mitochondria" if self.keep_organelles else ""
        return self.aggregation + rarefied + organelles


@dataclass(frozen=True, kw_only=True)
class ModelSettings(Settings):
    estimator: str = define_setting(
        "auto",
        _ESTIMATORS.format("ridge"),
        ("auto", "ridge", "random-forest", "extra-trees", "average"),
    )
    trees: int = define_setting(
        300, "The trees in each forest, if the estimator has any.", (1, 100_000)
    )
    folds: int = define_setting(
        5,
        "The parts that the samples are split into for cross-validation; fewer if a class is rare.",
        (2, 100),
    )
    repeats: int = define_setting(
        1, "Validate this many times with new folds, to show how much the score varies.", (1, 1000)
    )
    permutations: int = define_setting(
        0,
        "Validate this many times with shuffled labels, for a p-value; 99 or more is usual.",
        (0, 100_000),
    )
    find_groups: bool = define_setting(
        True,
        "Search the metadata for subjects or studies that you did not name and that would inflate "
        "the score, and keep their samples together. The verdict names any such column.",
    )


@dataclass(frozen=True, kw_only=True)
class ClassifierSettings(ModelSettings):
    estimator: str = define_setting(
        "auto",
        _ESTIMATORS.format("logistic"),
        ("auto", "logistic", "random-forest", "extra-trees", "average"),
    )
    priors: str = define_setting(
        "balanced",
        "balanced treats the classes as equally common, so that a rare class is called as readily "
        "as a common one. observed expects them in the training samples' proportions.",
        ("balanced", "observed"),
    )
    positive_class: str | None = define_setting(
        None,
        "The class that you want to find, such as the disease. The report's curves are then for "
        "that class; otherwise, for each. It does not change the model.",
    )
    exclude_rare_classes: bool = define_setting(
        False,
        "Leave out each class that has only one sample, subject or study, instead of stopping.",
    )
