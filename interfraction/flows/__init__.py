"""These are the Prefect flows and their workers. The database says what is pending; Prefect runs it."""
