import re
import shutil
import sys
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
import qiime2
import skbio
from skbio.stats.distance import permanova

from ..helpers import DATA_DIRECTORY, DEMO_DIRECTORY, ROOT, needs_shared
from .pages import Report
from .test_command_line import run_command

# Debian has no q2-diversity, whose pcoa is scikit-bio's.
PCOA_SHIM = """
qiime() {
    [ "$1 $2" = "diversity pcoa" ] || { command qiime "$@"; return; }
    "PYTHON" -c 'import sys, qiime2, skbio
matrix = qiime2.Artifact.load(sys.argv[1]).view(skbio.DistanceMatrix)
qiime2.Artifact.import_data("PCoAResults", skbio.stats.ordination.pcoa(matrix)).save(sys.argv[2])
' "$4" "$6"
}
""".replace("PYTHON", sys.executable)


def run_tutorial(tutorial, directory, preamble=""):
    blocks = re.findall(r"```bash\n(.*?)```", (ROOT / "docs" / tutorial).read_text(), re.DOTALL)
    process = run_command("bash", "-euc", "\n".join([preamble, *blocks]), cwd=directory)
    assert process.returncode == 0, process.stderr


def load_report(path):
    return Report(qiime2.Visualization.load(path), path.with_suffix(""))


def test_studies_tutorial_combines_studies_and_recovers_signal(tmp_path):
    for plugin in ("q2_diversity_lib", "q2_emperor", "q2_feature_table", "q2_taxa"):
        pytest.importorskip(plugin)
    shutil.copytree(DEMO_DIRECTORY, tmp_path, dirs_exist_ok=True)
    run_tutorial("tutorial-studies.md", tmp_path, "" if find_spec("q2_diversity") else PCOA_SHIM)
    assert (
        "can be compared"
        in load_report(tmp_path / "combined/report.qzv").get_paragraphs("verdict")[0]
    )
    unifrac = qiime2.Artifact.load(tmp_path / "unifrac.qza").view(skbio.DistanceMatrix)
    metadata = pd.read_csv(tmp_path / "metadata.tsv", sep="\t", index_col=0)
    by_diagnosis, by_study = (
        permanova(unifrac, metadata[column], permutations=0)["test statistic"]
        for column in ("diagnosis", "study")
    )
    assert by_diagnosis > 2 * by_study
    assert (tmp_path / "emperor.qzv").exists()
    assert (tmp_path / "bars.qzv").exists()
    model_report = load_report(tmp_path / "model/report.qzv")
    assert (model_report.read_table("studies")["AUC"] > 0.7).all()
    importances = model_report.read_table("drivers")
    enriched_genera = (
        importances["Organism"][importances["More of it points to"] == "case"].str.split().str[0]
    )
    assert len(enriched_genera) >= 3
    assert set(enriched_genera) <= {"Streptococcus", "Fusobacterium", "Veillonella", "Enterococcus"}


@needs_shared
@pytest.mark.usefixtures("plugin")
def test_marker_tutorial_classifies_its_samples(tmp_path):
    shutil.copytree(
        DATA_DIRECTORY / "artifacts/its_unite_2023.9",
        tmp_path,
        dirs_exist_ok=True,
        copy_function=shutil.copyfile,
    )
    tmp_path.chmod(0o700)
    table, rng = (
        qiime2.Artifact.load(tmp_path / "table.qza").view(pd.DataFrame),
        np.random.default_rng(0),
    )
    split_counts = np.vstack(
        [rng.multinomial(reads, [1 / 8] * 8).T for reads in table.to_numpy(int)]
    )
    ids = pd.Index([f"part-{index}" for index in range(len(split_counts))], name="sample-id")
    qiime2.Artifact.import_data(
        "FeatureTable[Frequency]", pd.DataFrame(split_counts, ids, table.columns)
    ).save(str(tmp_path / "table.qza"))
    pd.DataFrame({"group": table.index.repeat(8)}, ids).to_csv(tmp_path / "metadata.tsv", sep="\t")
    run_tutorial("tutorial-marker.md", tmp_path)
    for directory in ("results", "sif-results"):
        assert (
            load_report(tmp_path / directory / "report.qzv").read_table("scores")["Accuracy"][0]
            == 1
        )
