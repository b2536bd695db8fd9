import shutil

import pytest

from tests.packages.support import ROOT, built, commit, run


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    """A snapshot of the working tree."""
    copy = tmp_path_factory.mktemp("repository")
    for name in run(ROOT, "git", "ls-files", "-co", "--exclude-standard").splitlines():
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    commit(copy)
    return copy


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    """The release archive, unpacked."""
    folder = tmp_path_factory.mktemp("archive")
    run(folder, "tar", "--strip-components=1", "-xf", built("*-linux-*.tar.gz"))
    return folder
