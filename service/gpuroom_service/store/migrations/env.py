"""Alembic's entry point. `Database.open` passes a connection that already holds the migration lock."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], render_as_batch=True)
context.run_migrations()
