import pytest

from support.projects import Project


@pytest.fixture(scope="session")
def first_build(tmp_path_factory):
    """The tiny package, built once as one wheel for one SM. Tests take copies."""
    project = Project.create(tmp_path_factory.mktemp("first"))
    return project, project.build()


@pytest.fixture
def built(first_build, tmp_path):
    """A copy of that project with a warm cache, and no dist."""
    return first_build[0].copy(tmp_path)
