"""Alembic's entry point: migrate on the connection, and in the transaction, that the catalog hands over."""

from alembic import context

from embedbank.catalog.migrating import VERSION_TABLE

connection = context.config.attributes["connection"]
context.configure(connection=connection, transactional_ddl=True, version_table=VERSION_TABLE)
context.run_migrations()
