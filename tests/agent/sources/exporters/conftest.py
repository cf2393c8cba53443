from contextlib import ExitStack, closing

import pytest

from support.exporters import Exporter


@pytest.fixture
def serve():
    """Starts an exporter with this page."""
    with ExitStack() as stack:
        yield lambda page="": stack.enter_context(closing(Exporter(page)))
