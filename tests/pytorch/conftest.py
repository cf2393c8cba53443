import pytest

from support.fakecuda import build_torch_command, enable_cuda


@pytest.fixture(scope="session")
def torch_python(tmp_path_factory, library_folder):
    return build_torch_command(tmp_path_factory.mktemp("cuda"), library_folder)


@pytest.fixture
def lab(lab):
    """A machine whose driver also lists what PyTorch allocates."""
    enable_cuda(lab.driver)
    lab.env |= lab.driver.env
    return lab
