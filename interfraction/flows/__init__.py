"""Prefect flows and the worker that runs them. The database says what is owed; Prefect distributes and runs it."""
