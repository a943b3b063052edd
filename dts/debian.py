# SPDX-License-Identifier: BSD-3-Clause
"""Debian packages that are unpacked under build/, and never installed."""

import shutil
import subprocess

from support import BUILD


def unpack(name, architecture, packages, finish, parts=()):
    """Unpacks the packages and their dependencies, once. `finish` then takes its `parts`."""
    home = BUILD / name
    root = home / "root"
    if (home / "done").exists() and (home / "done").read_text().split() == [*packages, *parts]:
        return root
    shutil.rmtree(home, ignore_errors=True)
    for directory in "lists/partial", "archives/partial", "root":
        (home / directory).mkdir(parents=True)
    (home / "status").touch()
    apt = ["apt-get", "-qq", "-y", "--no-install-recommends", *[f"-o{option}" for option in [
        f"APT::Architecture={architecture}", f"APT::Architectures={architecture}",
        f"Dir::State={home}", f"Dir::State::status={home}/status", f"Dir::Cache={home}",
        "Debug::NoLocking=true", "APT::Sandbox::User=root", "APT::Update::Post-Invoke=",
        "Acquire::Languages=none"]]]
    subprocess.run([*apt, "update"], check=True)
    subprocess.run([*apt, "install", "--download-only", *packages], check=True)
    finish(root, sorted((home / "archives").glob("*.deb")))
    shutil.rmtree(home / "archives")
    (home / "done").write_text(" ".join([*packages, *parts]))
    return root


def extract(package, root, *members):
    with subprocess.Popen(["dpkg-deb", "--fsys-tarfile", package], stdout=subprocess.PIPE) as tar:
        subprocess.run(["tar", "-x", "-C", root, "--keep-directory-symlink", "--wildcards",
                        *members], stdin=tar.stdout, check=True)
    assert tar.returncode == 0
