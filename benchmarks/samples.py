"""Sample models with default settings, and their baselines on the same folds."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.metrics import r2_score, recall_score, roc_auc_score

from q2_seqembed.core.learning.design import Design, MetadataColumns
from q2_seqembed.core.learning.folds import make_folds, permute_labels
from q2_seqembed.core.samples.embedding.embeddings import merge_sample_embeddings
from q2_seqembed.core.samples.fitting.cross_validation import build_sample_learner
from q2_seqembed.core.samples.prediction.known_labels import shift_scores
from q2_seqembed.core.samples.prediction.novelty import NoveltyDetector
from q2_seqembed.core.samples.settings import ClassifierSettings

from .data import list_cohort_names, load_artifacts, load_cohort, require_data_path
from .harness import print_table, run_parts
from .sample_drivers import (
    benchmark_noise,
    benchmark_one_organism,
    benchmark_organelles,
    benchmark_raised,
)
from .sample_peers import (
    RUNTIME,
    EmbeddedStudy,
    FitPredict,
    build_aggregation_model,
    build_asv_forest,
    build_genus_model,
    build_kmer_model,
    build_seqembed_model,
    load_embedded_study,
)

SEQEMBED_MODEL = "seqembed"
GENUS_MODEL = "genus table"
KMER_MODEL = "16-mers"
FOREST_MODEL = "ASV forest"
BASELINE_BUILDERS = {
    GENUS_MODEL: build_genus_model,
    KMER_MODEL: build_kmer_model,
    FOREST_MODEL: build_asv_forest,
}
TUNING_DISEASES = ("crc", "hiv", "ibd")  # No setting was tuned on the other diseases.


def list_gut_studies(disease: str = "") -> list[str]:
    return [f"studies/{name}" for name in list_cohort_names() if name.startswith(disease)]


def list_diseases() -> list[str]:
    return sorted({name.split("_")[0] for name in list_cohort_names()})


def list_preterm_studies() -> list[str]:
    return sorted(
        f"preterm/{path.parent.name}" for path in require_data_path("preterm").glob("*/table.biom")
    )


def build_design(paths: list[str], label: str = "label") -> Design:
    metadata = pd.concat([load_embedded_study(path).cohort.metadata for path in paths])
    ids = pd.Index(np.concatenate([load_embedded_study(path).samples.usable_ids for path in paths]))
    study_column = "study" if len(paths) > 1 else None
    columns = MetadataColumns(label, subject="subject", study=study_column)
    return Design.from_metadata(ids, metadata, columns, numeric=label == "target")


def cross_validate(model: FitPredict, design: Design, by_region: bool = False) -> pd.Series:
    """Return each study's out-of-fold AUC or R². Preterm birth is scored per subject."""
    split_design = design
    if by_region:
        split_design = replace(
            design, studies=design.subjects.str.extract(r"_(v\d+):", expand=False)
        )
    outputs = make_folds(split_design, 5, 0).predict_out_of_fold(
        lambda train, test: model(design.take(train), design.ids[test])
    )
    predictions = pd.DataFrame(outputs, design.ids).assign(
        target=design.targets, study=design.subjects.str.extract("/(.+?):", expand=False)
    )
    if design.subjects.str.startswith("preterm").all():
        predictions = predictions.groupby(["study", design.subjects]).mean().reset_index("study")

    def score_study(part: pd.DataFrame) -> float:
        if design.numeric:
            return float(r2_score(part["target"], part[0]))
        classes = range(len(design.classes))
        return float(
            np.mean(
                [
                    roc_auc_score(part["target"] == class_index, part[class_index])
                    for class_index in classes
                ]
            )
        )

    return pd.Series({name: score_study(part) for name, part in predictions.groupby("study")})


def compare_models(
    paths: list[str], baseline_names: list[str], label: str = "label", by_region: bool = False
) -> pd.DataFrame:
    """Cross-validate a single study; for several, leave one study or one region out."""
    design = build_design(paths, label)
    models = {
        SEQEMBED_MODEL: build_seqembed_model(
            merge_sample_embeddings([load_embedded_study(path).samples for path in paths])
        )
    }
    models |= {name: BASELINE_BUILDERS[name](paths) for name in baseline_names}
    return pd.DataFrame(
        {name: cross_validate(model, design, by_region) for name, model in models.items()}
    )


def print_comparison(title: str, table: pd.DataFrame) -> None:
    """Print each cohort's scores, their means, and paired 95% t intervals of the differences."""
    print_table(title, table)
    held_out_scores = table[~table.index.str.startswith(TUNING_DISEASES)]
    parts = {"all": table} | (
        {"not chosen on": held_out_scores} if 1 < len(held_out_scores) < len(table) else {}
    )
    for name, part in parts.items():
        print(f"  {name} ({len(part)}):", part.mean().round(3).to_dict())
        for baseline in part.columns.drop(SEQEMBED_MODEL):
            differences = part[SEQEMBED_MODEL] - part[baseline]
            low, high = stats.t.interval(
                0.95, len(differences) - 1, differences.mean(), differences.sem()
            )
            print(
                f"    lead over {baseline}: {differences.mean():+.3f} ({low:+.3f} to {high:+.3f})"
            )


def benchmark_within() -> None:
    print_comparison(
        "Within a study",
        pd.concat(compare_models([path], list(BASELINE_BUILDERS)) for path in list_gut_studies()),
    )


def benchmark_across() -> None:
    v4_study_groups = [list_gut_studies(disease) for disease in list_diseases() if disease != "ibs"]
    print_comparison(
        "Leaving one V4 study out",
        pd.concat(compare_models(paths, list(BASELINE_BUILDERS)) for paths in v4_study_groups),
    )
    # An ASV forest has no features where studies share no ASV.
    print_comparison(
        "Leaving one IBS study out",
        compare_models(list_gut_studies("ibs"), [GENUS_MODEL, KMER_MODEL]),
    )


def benchmark_preterm() -> None:
    paths = list_preterm_studies()
    print_comparison(
        "Preterm, within a study",
        pd.concat(compare_models([path], list(BASELINE_BUILDERS)) for path in paths),
    )
    # Eleven fits to 6,000 samples of 20,000 16-mers would take longer than all the other parts.
    print_comparison(
        "Preterm, leaving one study out", compare_models(paths, [GENUS_MODEL, FOREST_MODEL])
    )
    print_comparison(
        "Preterm, from the other region",
        compare_models(paths, [GENUS_MODEL, KMER_MODEL], by_region=True),
    )


def benchmark_habitats() -> None:
    labels = {
        "soil_ph_v4": "target",
        "ocean_fram_v45": "target",
        "oral_sites_v34": "label",
        "skin_ad_v4": "label",
    }
    tables = (
        compare_models([f"habitats/{name}"], list(BASELINE_BUILDERS), label)
        for name, label in labels.items()
    )
    print_table("Habitats: R² of soil pH and ocean temperature, else AUC", pd.concat(tables))


def benchmark_aggregations() -> None:
    """Score the other aggregations, and the default one on shuffled labels."""
    designs = {
        "Within a study": [[path] for path in list_gut_studies()],
        "One V4 study left out": [
            list_gut_studies(name) for name in list_diseases() if name != "ibs"
        ],
        "One IBS study left out": [list_gut_studies("ibs")],
    }

    def score_aggregations(paths: list[str]) -> pd.DataFrame:
        design = build_design(paths)
        scores = {
            aggregation: cross_validate(build_aggregation_model(paths, aggregation), design)
            for aggregation in ("mean", "clr")
        }
        shuffled_design = permute_labels(design, np.random.default_rng(0))
        return pd.DataFrame(scores).assign(
            shuffled=cross_validate(build_aggregation_model(paths, "landmarks"), shuffled_design)
        )

    means = {
        title: pd.concat(map(score_aggregations, groups)).mean()
        for title, groups in designs.items()
    }
    print_table("Mean AUC", pd.DataFrame(means).T)


def benchmark_twins() -> None:
    rows = []
    for name in ("ibd_gevers", "ibd_zhou", "pd_hillburns"):
        v4, v12 = (
            EmbeddedStudy.from_cohort(load_cohort(name, region)).samples for region in ("v4", "v12")
        )
        design = build_design([f"studies/{name}"])
        design = design.take(
            np.flatnonzero(design.ids.isin(v4.usable_ids.intersection(v12.usable_ids)))
        )
        models = {SEQEMBED_MODEL: build_seqembed_model(v4, v12), "as V4": build_seqembed_model(v4)}
        rows.append(
            pd.DataFrame({title: cross_validate(model, design) for title, model in models.items()})
        )
    print_comparison("Twins: fitted on V4, predicted as V1-V2", pd.concat(rows))


def benchmark_known_labels() -> None:
    """Measure balanced accuracy on a held-out study, over 50 draws of ten known controls."""
    rng, rows = np.random.default_rng(0), []
    for paths in map(list_gut_studies, list_diseases()):
        design = build_design(paths)
        samples = merge_sample_embeddings([load_embedded_study(path).samples for path in paths])
        learner = build_sample_learner(samples, design.classes, ClassifierSettings())
        for train, test in make_folds(design, 5, 0).get_splits():
            model, test_design = learner.fit(design.take(train), RUNTIME), design.take(test)
            variants, targets = samples.get_variants(test_design.ids), test_design.targets
            scores = model.predict_scores(
                samples.vectors[samples.get_row_indices(test_design.ids)], variants
            )
            control_indices = np.flatnonzero(test_design.labels == "control")
            for _ in range(50 if len(control_indices) >= 15 else 0):
                known_indices = rng.choice(control_indices, 10, replace=False)
                unknown_indices = np.setdiff1d(np.arange(len(test_design)), known_indices)
                raw_and_shifted_scores = (
                    scores,
                    shift_scores(model, scores, variants, known_indices, targets[known_indices]),
                )
                predicted_classes = (
                    class_scores[unknown_indices].argmax(axis=1)
                    for class_scores in raw_and_shifted_scores
                )
                accuracies = [
                    recall_score(targets[unknown_indices], predicted, average="macro")
                    for predicted in predicted_classes
                ]
                rows.append([test_design.studies.iloc[0].removeprefix("studies/"), *accuracies])
    table = (
        pd.DataFrame(rows, columns=["study", "as called", SEQEMBED_MODEL]).groupby("study").mean()
    )
    print_comparison("Balanced accuracy with the threshold set by ten controls", table)


def benchmark_novelty() -> None:
    moving_pictures, _, body_site_samples = load_embedded_study("studies/bodysite_movingpictures")
    palm_ids = body_site_samples.ids[
        moving_pictures.metadata.loc[body_site_samples.ids, "label"].str.contains("palm")
    ]
    keyboard, _, keyboard_samples = EmbeddedStudy.from_cohort(load_artifacts("keyboard_2017.2"))
    is_skin = keyboard.metadata.loc[keyboard_samples.ids, "SampleType"] == "skin"
    skin_profiles = np.vstack(
        [
            body_site_samples.profiles[body_site_samples.get_row_indices(palm_ids)],
            keyboard_samples.profiles[is_skin],
        ]
    )
    rows = {}
    for path in list_gut_studies():
        study_profiles = load_embedded_study(path).samples.profiles
        other_profiles = np.vstack(
            [load_embedded_study(p).samples.profiles for p in list_gut_studies() if p != path]
        )
        model = NoveltyDetector.fit(study_profiles[np.arange(len(study_profiles)) % 5 > 0])
        test_profiles = {
            "skin": skin_profiles,
            "held-out gut": study_profiles[::5],
            "other gut studies": other_profiles,
        }
        rows[path] = {
            name: (model.score_profiles(p)["novel"] == "yes").mean()
            for name, p in test_profiles.items()
        }
    print_table(
        f"Flagged as novel by a gut model ({len(skin_profiles)} skin samples)",
        pd.DataFrame(rows).T.agg(["mean", "min", "max"]),
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_parts(
        benchmark_within,
        benchmark_across,
        benchmark_twins,
        benchmark_preterm,
        benchmark_habitats,
        benchmark_aggregations,
        benchmark_known_labels,
        benchmark_novelty,
        benchmark_one_organism,
        benchmark_raised,
        benchmark_noise,
        benchmark_organelles,
    )
