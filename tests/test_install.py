"""The package as users get it. These take a minute each, so `make install-check` runs them."""

import os
import subprocess
import zipfile

import pytest

from tests.test_docs import EXAMPLES, ROOT

pytestmark = pytest.mark.install


def uv(*arguments):
    subprocess.run([os.environ.get("UV", "uv"), "--quiet", *map(str, arguments)], check=True)


def readme_output(source, folder):
    python = folder / "environment/bin/python"
    uv("venv", "--python", "3.12", folder / "environment")
    uv("pip", "install", "--python", python, source)
    example = [python, "-I", "-c", "\n".join(EXAMPLES["README.md"])]
    return subprocess.run(example, cwd=folder, check=True, capture_output=True, text=True).stdout


def test_the_wheel(tmp_path):
    uv("build", "--wheel", "--out-dir", tmp_path, ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert "bayeslearn/py.typed" in names
    assert all(name.startswith("bayeslearn") for name in names)
    assert "favour" in readme_output(wheel, tmp_path)


def test_a_git_url(tmp_path):
    assert "favour" in readme_output(f"bayeslearn @ git+{ROOT.as_uri()}", tmp_path)
