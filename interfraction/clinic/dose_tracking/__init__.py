"""The dose of each day and of the course so far is scheduled, calculated and judged against goals here."""
