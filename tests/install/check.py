"""Install functrans into fresh environments outside the checkout, and run two programs in each.

They are the README's example and main_job.py.

    python tests/install/check.py [--only VERSION] [INTERPRETER ...]

Python 3.11, 3.13 and 3.15 come from the arguments, or else from PATH, or else from pyenv. Failing
those, micromamba fetches a temporary one from conda-forge, if it is on PATH.
"""

import argparse
import configparser
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
OLD, NEW, NEWEST = PYTHONS = "3.11", "3.13", "3.15"
# Each source meets OLD and NEW, both choices of extra, and both ends of the allowed versions.
MATRIX = [
    ("wheel", NEW, "", "newest"),
    ("wheel", OLD, "[jax]", "newest"),
    ("wheel", OLD, "", "lowest"),
    ("git", OLD, "", "newest"),
    ("git", NEW, "[jax]", "newest"),
    ("git", OLD, "[jax]", "lowest"),
    ("wheel", NEWEST, "", "newest"),
]
ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if not name.startswith(("PYTHONPATH", "FUNCTRANS_", "GIT_DIR", "GIT_INDEX", "GIT_WORK"))
}


class CommandError(Exception):
    """A command could not start, or failed."""


def run(*command, cwd=None):
    words = [str(word) for word in command]
    try:
        done = subprocess.run(words, cwd=cwd, env=ENVIRONMENT, capture_output=True, text=True)
    except OSError as error:
        raise CommandError(f"{words[0]}: {error}") from None
    if done.returncode:
        output = done.stdout + done.stderr
        raise CommandError(f"{' '.join(words)} exited with {done.returncode}\n{output}")
    return done.stdout.strip()


def identify(python):
    """The version and executable of an interpreter that runs and can make an environment."""
    code = "import ensurepip, sys; print('%d.%d' % sys.version_info[:2], sys.executable)"
    return tuple(run(python, "-c", code).split(" ", 1))


def candidates(version):
    name = f"python{version}"
    yield from filter(None, (shutil.which(name, path=folder) for folder in os.get_exec_path()))
    if shutil.which("pyenv"):
        yield from Path(run("pyenv", "root")).glob(f"versions/{version}.*/bin/{name}")


def find_python(version, folder):
    for candidate in candidates(version):
        try:
            found, executable = identify(candidate)
        except CommandError:  # such as pyenv's shim for a version that is not selected
            continue
        if found == version:
            return executable
    if shutil.which("micromamba"):
        prefix, channel = folder / f"python{version}", ("--override-channels", "-c", "conda-forge")
        run("micromamba", "create", "--yes", "--prefix", prefix, *channel, f"python={version}")
        return identify(prefix / "bin/python")[1]
    sys.exit(f"No Python {version} with venv is on PATH or in pyenv. Give its path as an argument.")


def lowest_versions(extra):
    """A pin for each lower bound in setup.cfg."""
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    requirements = config["options"]["install_requires"]
    if extra:
        requirements += config["options.extras_require"][extra.strip("[]")]
    bounds = re.findall(r"^([\w.-]+).*>=\s*([\d.]+)", requirements, re.MULTILINE)
    return [f"{name}=={version}" for name, version in bounds]


def build_sources(folder, python):
    """The URLs of a wheel and a repository, both of the working tree less what git ignores."""
    copy = folder / "source"
    for name in run("git", "ls-files", "-zco", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    author = ("-c", "user.name=check", "-c", "user.email=", "-c", "commit.gpgsign=false")
    run("git", "init", cwd=copy)
    run("git", "add", "--all", cwd=copy)
    run("git", *author, "commit", "--message", "Copy the working tree", cwd=copy)
    run(python, "-m", "venv", folder / "builder")
    run(folder / "builder/bin/pip", "wheel", "--no-deps", "--wheel-dir", folder, copy)
    (wheel,) = folder.glob("*.whl")
    repository = copy.as_uri().replace("file://", "git+file://localhost")  # pip 23 needs a host
    return {"wheel": wheel.as_uri(), "git": repository}


def install_and_run(python, requirements, extra):
    """The versions that the main job reports from a fresh environment."""
    with tempfile.TemporaryDirectory(prefix="functrans-") as folder:
        run(python, "-m", "venv", f"{folder}/venv")
        fresh = f"{folder}/venv/bin/python"
        run(fresh, "-m", "pip", "install", "--quiet", "--no-compile", *requirements, cwd=folder)
        readme = (ROOT / "README.md").read_text(encoding="utf-8")
        example = Path(folder, "example.py")
        example.write_text(re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1])
        run(fresh, "-I", example, cwd=folder)
        job = shutil.copy(HERE / "main_job.py", folder)
        return run(fresh, "-I", job, *(["--jax"] if extra else []), cwd=folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("interpreters", nargs="*", help=f"paths of Python {', '.join(PYTHONS)}")
    parser.add_argument("--only", choices=PYTHONS, help="check this version of Python alone")
    options = parser.parse_args()
    given = dict(map(identify, options.interpreters))
    if unused := given.keys() - set(PYTHONS):
        parser.error(f"the check runs on Python {', '.join(PYTHONS)}, not {min(unused)}")
    versions = [options.only] if options.only else PYTHONS
    failed = False
    with tempfile.TemporaryDirectory(prefix="functrans-") as folder:
        pythons = {x: given.get(x) or find_python(x, Path(folder)) for x in versions}
        urls = build_sources(Path(folder), pythons[versions[0]])
        for source, version, extra, end in (row for row in MATRIX if row[1] in versions):
            start = time.monotonic()
            pins = lowest_versions(extra) if end == "lowest" else []
            requirements = [f"functrans{extra} @ {urls[source]}", *pins]
            try:
                verdict, detail = "ok", install_and_run(pythons[version], requirements, extra)
            except CommandError as error:
                verdict, detail, failed = "FAILED", f"Python {version}: {error}", True
            seconds = time.monotonic() - start
            print(f"{verdict:6} {source + extra:10} {end} {seconds:4.0f} s  {detail}", flush=True)
    return int(failed)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except CommandError as error:
        sys.exit(str(error))
