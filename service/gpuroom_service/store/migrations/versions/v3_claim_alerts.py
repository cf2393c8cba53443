"""Database format 3: a node's state can hold its ledger, and alerts about claims.

No table changes. An older server cannot decode the new alert kinds, and this version makes it refuse the database.
"""

revision = "3"
down_revision = "2"


def upgrade() -> None:
    pass
