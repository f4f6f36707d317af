import json
import subprocess
import sysconfig
import venv
from importlib.metadata import distribution, distributions
from pathlib import Path

from packaging.utils import canonicalize_name

from ..helpers import ROOT


def test_pip_install_changes_no_installed_version(tmp_path):
    """Uses the stack's packages plus torch, as the docs instruct, and nothing else from .venv."""
    stack_directory = sysconfig.get_path("purelib")
    venv.create(tmp_path, symlinks=True)
    (site_packages,) = tmp_path.glob("lib/*/site-packages")
    (site_packages / "stack.pth").write_text(stack_directory)
    (torch_dist_info,) = Path(distribution("torch").locate_file("")).glob("torch-*.dist-info")
    (site_packages / torch_dist_info.name).symlink_to(torch_dist_info)
    pip_command = [tmp_path / "bin/python", "-m", "pip", "install", "--quiet", "--dry-run"]
    subprocess.run(
        [*pip_command, "--report", "report.json", f"{ROOT}[train]"], cwd=tmp_path, check=True
    )
    report = json.loads((tmp_path / "report.json").read_text())
    packages_to_install = {
        canonicalize_name(item["metadata"]["name"]) for item in report["install"]
    }
    installed_packages = {
        canonicalize_name(package.name) for package in distributions(path=[stack_directory])
    }
    assert "transformers" in packages_to_install
    assert packages_to_install & installed_packages == {"q2-seqembed"}
