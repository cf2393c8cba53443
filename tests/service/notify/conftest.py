from contextlib import closing

import pytest

from support.http import Receiver
from support.mail import MailServer


@pytest.fixture
def other():
    with closing(Receiver()) as receiver:
        yield receiver


@pytest.fixture
def mail():
    with closing(MailServer()) as server:
        yield server
