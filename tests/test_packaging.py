import filecmp
import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import distributions

import pytest
import yaml
from packaging.requirements import Requirement

from .helpers import ROOT

PIP_COMMAND = [sys.executable, "-m", "pip", "--quiet"]
OFFLINE_FLAGS = ["--no-index", "--no-deps", "--no-build-isolation"]
# Runs a command with no network and with "$0" mounted read-only, even for root.
SANDBOX_COMMAND = ["unshare", "-rnm", "sh", "-ec", 'mount --bind -o ro "$0" "$0"; exec "$@"']
CLASSIFY_SAMPLES_SCRIPT = """
import sys, qiime2, q2_seqembed
from q2_seqembed.plugin import demo
assert q2_seqembed.__file__.startswith(sys.argv[1]), q2_seqembed.__file__
action = qiime2.sdk.PluginManager().get_plugin(id="seqembed").actions["classify_samples"]
inputs = demo.load_table(), demo.load_sequences(), demo.load_metadata()
report = action(*inputs, "diagnosis", trees=20).report
report.export_data("report")
report.citations.save("citations.bib")
"""


def run_command(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.fixture(scope="module")
def source_directory(tmp_path_factory):
    """A copy of the working tree in a new repository, since a build leaves files behind."""
    directory = tmp_path_factory.mktemp("source")
    git = ["git", f"--git-dir={directory / '.git'}", "-c", "user.name=t", "-c", "user.email=t@t"]
    run_command("git", "init", directory)
    run_command(*git, f"--work-tree={ROOT}", "add", ".", cwd=ROOT)
    run_command(*git, "commit", "--no-gpg-sign", "--message=All", cwd=directory)
    run_command(*git, "checkout", ".", cwd=directory)
    return directory


@pytest.fixture(scope="module")
def install_directory(source_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("installed")
    make_sdist = f"from setuptools import build_meta; build_meta.build_sdist({str(directory)!r})"
    run_command(sys.executable, "-c", make_sdist, cwd=source_directory)
    run_command(*PIP_COMMAND, "wheel", *OFFLINE_FLAGS, "--wheel-dir", directory, source_directory)
    (wheel,), (sdist,) = directory.glob("*.whl"), directory.glob("*.tar.gz")
    for name, origin in {
        "wheel": wheel,
        "sdist": sdist,
        "git": f"git+{source_directory.as_uri()}",
    }.items():
        run_command(
            *PIP_COMMAND,
            "install",
            *OFFLINE_FLAGS,
            "--no-cache-dir",
            "--no-compile",
            "-t",
            directory / name,
            origin,
        )
    return directory


def list_files(directory):
    return sorted(
        str(path.relative_to(directory)) for path in directory.rglob("*") if path.is_file()
    )


@pytest.mark.parametrize("origin", ["wheel", "sdist", "git"])
def test_install_includes_every_package_file(source_directory, install_directory, origin):
    source_package, installed_package = (
        source_directory / "q2_seqembed",
        install_directory / origin / "q2_seqembed",
    )
    assert "citations.bib" in list_files(source_package)
    assert list_files(installed_package) == list_files(source_package)
    assert filecmp.cmpfiles(
        source_package, installed_package, list_files(source_package), shallow=False
    )[1:] == ([], [])


@pytest.mark.skipif(not shutil.which("unshare"), reason="needs Linux's namespaces")
def test_classify_samples_runs_read_only_and_offline(install_directory, tmp_path):
    site_directory, home = install_directory / "sdist", tmp_path / "home"
    environment = {"PATH": os.environ["PATH"], "PYTHONPATH": site_directory, "HOME": home}
    run_command(
        *SANDBOX_COMMAND,
        site_directory,
        sys.executable,
        "-c",
        CLASSIFY_SAMPLES_SCRIPT,
        site_directory,
        cwd=tmp_path,
        env=environment,
    )
    assert "predicts diagnosis better than chance" in (tmp_path / "report/index.html").read_text()
    assert "Manuele" in (tmp_path / "citations.bib").read_text()
    assert list(home.rglob("*.nbi")), "numba's compiled code was not cached"


def test_conda_recipe_matches_wheel_metadata(install_directory):
    (wheel,) = distributions(path=[str(install_directory / "wheel")])
    recipe = yaml.safe_load((ROOT / "recipe/recipe.yaml").read_text())
    pip_name_by_conda_name = {
        "huggingface_hub": "huggingface-hub",
        "matplotlib-base": "matplotlib",
        "pytorch": "torch",
    }
    conda_requirements = {
        pip_name_by_conda_name.get(requirement.name, requirement.name): requirement.specifier
        for requirement in map(Requirement, recipe["requirements"]["run"])
    }
    pip_requirements = {
        requirement.name: requirement.specifier
        for requirement in map(Requirement, wheel.requires)
        if not requirement.marker or requirement.marker.evaluate({"extra": "train"})
    }
    assert conda_requirements.keys() - pip_requirements.keys() == {"python", "qiime2", "q2-types"}
    assert pip_requirements.items() <= conda_requirements.items()
    assert recipe["context"]["version"] == wheel.version
    assert recipe["about"]["license"] == wheel.metadata["License"]


def test_default_install_requires_no_training_library(install_directory):
    (wheel,) = distributions(path=[str(install_directory / "wheel")])
    default_requirements = {
        requirement.name
        for requirement in map(Requirement, wheel.requires)
        if not requirement.marker
    }
    assert "numba" in default_requirements
    assert not default_requirements & {"torch", "transformers", "sentence-transformers", "gensim"}


@pytest.mark.parametrize(
    "path", sorted((ROOT / "environment-files").iterdir()), ids=lambda p: p.stem
)
def test_environment_file_follows_qiime2_library_convention(path):
    pattern = r"q2-seqembed-(qiime2|rachis)-(\w+)-(20\d\d\.\d+)\.yml"
    framework, distribution, release = re.fullmatch(pattern, path.name).groups()
    environment = yaml.safe_load(path.read_text())
    assert "name" not in environment
    assert environment["channels"][0].endswith(f"/{release}/{distribution}/released")
    assert f"{framework}-{distribution}" in environment["dependencies"]
    assert environment["dependencies"][-1] == {"pip": ["..[train]"]}
