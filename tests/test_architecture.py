import ast
import subprocess
import sys

import pytest

from .helpers import ROOT

PACKAGE = ROOT / "q2_seqembed"
QIIME_PACKAGES = {"qiime2", "rachis", "q2_types", "biom", "skbio"}
CORE_PACKAGES = [
    "base",
    "sequences",
    "alignment",
    "tokenizers",
    "learning",
    "encoders",
    "training",
    "search",
    "harmonization",
    "samples",
    "sequence_classifiers",
    "evaluation",
    "migration",
]
SAMPLE_PACKAGES = [
    "settings",
    "embedding",
    "fitting",
    "confounders",
    "prediction",
    "explanation",
    "feature_descriptions",
    "pipeline",
]


def list_imported_packages(path):
    """Yield the top-level packages and q2_seqembed layers that the module at `path` imports."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = path.parents[node.level - 1].relative_to(PACKAGE).parts if node.level else ()
            parts = [*base, *(node.module or node.names[0].name).split(".")]
            yield parts[parts[0] == "q2_seqembed"]


@pytest.mark.parametrize(
    ("layer", "forbidden"),
    [
        ("core", {"plugin", "api", "reports", *QIIME_PACKAGES}),
        ("reports", {"plugin", "api", *QIIME_PACKAGES}),
        # The API accepts and returns the objects of biom and scikit-bio.
        ("api", {"plugin", *QIIME_PACKAGES} - {"biom", "skbio"}),
        ("plugin", {"api"}),
    ],
)
def test_layers_do_not_import_forbidden_packages(layer, forbidden):
    modules = list((PACKAGE / layer).rglob("*.py"))
    assert modules
    for path in modules:
        assert not set(list_imported_packages(path)) & (forbidden | {"pickle"}), path


def list_imported_members(path, package):
    """Yield the members of `package` that the module at `path` imports by a relative import."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = path.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            for target in (base / alias.name for alias in node.names):
                if target.is_relative_to(package):
                    yield target.relative_to(package).parts[0]


def test_core_contains_only_listed_packages():
    entries = {path.name for path in (PACKAGE / "core").iterdir()}
    assert entries - {"__init__.py", "__pycache__"} == set(CORE_PACKAGES)


@pytest.mark.parametrize("package", CORE_PACKAGES)
def test_core_package_imports_only_preceding_ones(package):
    allowed = set(CORE_PACKAGES[: CORE_PACKAGES.index(package) + 1])
    for path in (PACKAGE / "core" / package).rglob("*.py"):
        loading_hook = {"migration"} if path == PACKAGE / "core/base/storage.py" else set()
        assert set(list_imported_members(path, PACKAGE / "core")) <= allowed | loading_hook, path
        assert "from q2_seqembed" not in path.read_text(), path


def test_sample_packages_import_only_preceding_ones():
    package = PACKAGE / "core" / "samples"
    assert {path.stem for path in package.iterdir()} - {"__init__", "__pycache__"} == set(
        SAMPLE_PACKAGES
    )
    for index, name in enumerate(SAMPLE_PACKAGES):
        for path in [*package.glob(f"{name}.py"), *package.glob(f"{name}/*.py")]:
            assert set(list_imported_members(path, package)) <= set(SAMPLE_PACKAGES[: index + 1]), (
                path
            )


def test_reports_do_not_import_statistics_libraries():
    for path in (PACKAGE / "reports").glob("*.py"):
        assert not set(list_imported_packages(path)) & {"sklearn", "scipy"}, path


def list_loaded_modules(code):
    """Run `code` in a new interpreter and return the names in its `sys.modules`."""
    command = [sys.executable, "-c", f"{code}\nimport sys; print(*sys.modules)"]
    return set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())


def test_plugin_registration_imports_no_heavy_dependency():
    modules = list_loaded_modules("import q2_seqembed.plugin_setup")
    assert "q2_seqembed.plugin.actions.pipelines" in modules
    assert not modules & {"torch", "numba", "transformers", "gensim", "sentencepiece"}


def test_core_imports_without_qiime():
    pytest.importorskip("torch")
    code = f"""
import pkgutil, importlib, sys
sys.modules.update(dict.fromkeys({sorted(QIIME_PACKAGES)}))
import q2_seqembed.core as core
for module in pkgutil.walk_packages(core.__path__, "q2_seqembed.core."):
    importlib.import_module(module.name)
"""
    assert "q2_seqembed.core.training.finetuning" in list_loaded_modules(code)


def test_bundled_encoder_is_within_size_limits():
    sizes = [path.stat().st_size for path in (PACKAGE / "core/encoders/bundled").rglob("*.*")]
    assert max(sizes) <= 16 * 2**20
    assert sum(sizes) <= 25e6


def test_root_citations_file_links_to_package_copy():
    assert (ROOT / "citations.bib").resolve() == PACKAGE / "citations.bib"
