"""Alembic's entry point. `store.opening` hands it a connection that is inside a transaction."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], transactional_ddl=True)
context.run_migrations()
