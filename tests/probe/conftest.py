import pytest

from support.fakenvml import Gpu


@pytest.fixture
def lab(lab):
    """A machine with a free GPU, and a temporary folder of its own."""
    lab.driver.set([Gpu(24576)])
    (lab.folder / "tmp").mkdir()
    lab.env |= {"TMPDIR": str(lab.folder / "tmp"), "PYTHONPATH": None}
    return lab
